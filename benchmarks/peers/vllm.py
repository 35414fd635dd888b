"""Marlin and Machete, as vLLM 0.20 calls them by default."""

# mypy: disable-error-code="import-not-found"

import torch
import vllm._C  # noqa: F401 - registers the operators

from benchmarks.entry import Entry
from benchmarks.peers.torch_graph import ZERO_CODE, Forward, graph_entry, pack_words
from jax_dotopt.cli.programs import GROUP_SIZE, Layer

_BITS = 4
# vLLM's ScalarType as an integer: the fields for mantissa bits, bias and "no NaNs".
_CODE_TYPE = _BITS << 8 | ZERO_CODE << 17 | 1 << 50
_operators = torch.ops._C


def marlin(layer: Layer, m: int) -> Entry:
    return graph_entry(_load_marlin, layer, m)


def machete(layer: Layer, m: int) -> Entry:
    return graph_entry(_load_machete, layer, m)


def _load_marlin(codes: torch.Tensor, scales: torch.Tensor) -> Forward:
    n, k = codes.shape
    absent = codes.new_empty(0, dtype=torch.int32)
    words = pack_words(codes).t().contiguous()
    packed = _operators.gptq_marlin_repack(words, absent, k, n, _BITS, False)
    # Marlin wants each run of 64 scales as a transposed 8 × 8 block.
    shuffled = scales.reshape(-1, 8, 8).mT.reshape(scales.shape)
    cores = torch.cuda.get_device_properties(codes.device).multi_processor_count
    locks = codes.new_zeros(cores, dtype=torch.int32)
    output = bias = activation_scales = global_scale = None
    zeros = group_index = permutation = absent
    whole_k, atomic_add, f32_reduce, float_zeros = True, False, True, False
    return lambda x: _operators.marlin_gemm(
        x, output, packed, bias, shuffled, activation_scales, global_scale, zeros, group_index,
        permutation, locks, _CODE_TYPE, len(x), n, k, whole_k, atomic_add, f32_reduce, float_zeros,
    )  # fmt: skip


def _load_machete(codes: torch.Tensor, scales: torch.Tensor) -> Forward:
    dtype = scales.dtype
    packed = _operators.machete_prepack_B(pack_words(codes).t(), dtype, _CODE_TYPE, dtype)
    out_dtype = zeros = channel_scales = token_scales = schedule = None
    return lambda x: _operators.machete_mm(
        x, packed, _CODE_TYPE, out_dtype, scales, zeros, GROUP_SIZE, channel_scales, token_scales,
        schedule,
    )  # fmt: skip
