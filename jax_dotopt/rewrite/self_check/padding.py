"""Compares a padding kernel, at its real sizes, with the same padding in plain JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.ir.evaluate import Values, stored_bytes
from jax_dotopt.ops.custom_call import lower_steps
from jax_dotopt.plan.padding import PaddingPlan
from jax_dotopt.rewrite.self_check.device import KernelFaultError, byte_array, run_on_bytes
from jax_dotopt.rewrite.self_check.inputs import PERIOD, group_sizes, repeated
from jax_dotopt.runtime.compiler import compile_kernel

Plain = Callable[..., Sequence[jax.Array]]

padding_p = Primitive("dotopt_tried_padding")
padding_p.multiple_results = True
padding_p.def_abstract_eval(lambda *_, results, **__: results)


def _lower(ctx: Any, *operands: Any, plan: PaddingPlan, source: KernelSource, **_: Any) -> Any:
    codes = [compile_kernel(source)]
    return lower_steps(ctx, operands, plan.steps, codes, plan.scratch_bytes, carry_code=True)


mlir.register_lowering(padding_p, _lower)


def try_padding(
    plan: PaddingPlan,
    source: KernelSource,
    plain: Plain,
    operands: Sequence[Any],
    device: Any,
) -> None:
    """`operands` are the types of `plain`'s. Raises KernelFaultError if a result is wrong."""
    rng = np.random.default_rng(0)
    if plan.kernel.capacity:
        arrays = [_random_bits(rng, operand) for operand in operands]
    else:
        x, *sizes = operands
        rows = x.shape[0] - x.shape[0] // 8
        arrays = [_random_bits(rng, x)]
        arrays += [group_sizes(rng, each.size, rows).astype(np.int32) for each in sizes]
    expected = jax.device_get(jax.jit(plain)(*jax.device_put(arrays, device)))
    results = tuple(byte_array(each.size, _bits(each)) for each in expected)

    def launch(*stored: jax.Array) -> Sequence[jax.Array]:
        return list(padding_p.bind(*stored, plan=plan, source=source, results=results))

    found = run_on_bytes(launch, list(map(stored_bytes, arrays)), device)
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        whole = theirs.size * _bits(theirs) // 8  # the spare bits of a last byte may be anything
        if wrong := np.count_nonzero(ours[:whole] != stored_bytes(theirs)[:whole]):
            raise KernelFaultError(f"{wrong} of the {whole} bytes of result {number} are wrong")


def _bits(array: Any) -> int:
    return int(jax.dtypes.itemsize_bits(array.dtype))


def _random_bits(rng: np.random.Generator, like: Any) -> Values:
    """The kernel knows no types, so a wide element is one more axis, of bytes."""
    bits = min(_bits(like), 8)
    shape = (*like.shape, _bits(like) // bits)
    size = int(np.prod(shape))
    codes = rng.integers(0, 2**bits, min(size + 1, PERIOD), np.uint8)
    return repeated(codes, size).view(f"uint{bits}").reshape(shape)
