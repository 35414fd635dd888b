"""The int4 kernel that comes with PyTorch."""

# mypy: disable-error-code="import-not-found"

import torch

from benchmarks.entry import Entry, UnsupportedError
from benchmarks.peers.torch_graph import Forward, graph_entry, pack_nibbles
from jax_dotopt.cli.programs import GROUP_SIZE, Layer

_MAX_ROWS = 128  # its time grows in step with M, and is far behind long before this
_INNER_K_TILES = 8


def torch_int4(layer: Layer, m: int) -> Entry:
    if m > _MAX_ROWS:
        raise UnsupportedError("meant for a few rows")
    return graph_entry(_load, layer, m)


def _load(codes: torch.Tensor, scales: torch.Tensor) -> Forward:
    pairs = pack_nibbles(low=codes[:, 1::2], high=codes[:, 0::2])
    packed = torch._convert_weight_to_int4pack(pairs, _INNER_K_TILES)
    scales_and_offsets = torch.stack([scales, torch.zeros_like(scales)], dim=-1)
    return lambda x: torch._weight_int4pack_mm(x, packed, GROUP_SIZE, scales_and_offsets)
