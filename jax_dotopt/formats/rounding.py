"""Chooses scales and rounds to the nearest code. Each function maps a dense array to a Weight."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_dotopt.formats.base import Blocks
from jax_dotopt.formats.native import NF4_LEVELS, Nf4, Scaled, TwiceScaled
from jax_dotopt.formats.packed import PackedIntegers
from jax_dotopt.ops.weight import Weight

_E2M1, _E4M3 = jnp.float4_e2m1fn, jnp.float8_e4m3fn
_LARGEST_E2M1, _LARGEST_E4M3 = 6.0, 448.0


def to_integers(dense: Array, blocks: Blocks, *, bits: int) -> Weight:
    largest = 2 ** (bits - 1) - 1
    scales = _scales(_peaks(dense, blocks) / largest, largest, dense.dtype)
    codes = jnp.clip(jnp.round(_divide(dense, scales, blocks)), -largest, largest)
    if bits == 2:
        return _packed_int2(blocks, codes + 2, scales)
    return Weight(Scaled(dense.dtype.name, blocks), codes.astype(f"int{bits}"), scales)


def to_integers_with_zeros(dense: Array, blocks: Blocks, *, bits: int) -> Weight:
    largest = 2**bits - 1
    below, above = _reach(dense, blocks)
    scales = _scales(below / largest + above / largest, 1, dense.dtype)
    zeros = jnp.clip(jnp.round(below / _divisors(scales)), 0, largest).astype(jnp.uint8)
    most_before_overflow = jnp.floor(float(jnp.finfo(dense.dtype).max) / _divisors(scales))
    most = blocks.spread(most_before_overflow, dense.shape)
    steps = jnp.clip(jnp.round(_divide(dense, scales, blocks)), -most, most)
    codes = jnp.clip(steps + blocks.spread(zeros, dense.shape), 0, largest)
    if bits == 2:
        return _packed_int2(blocks, codes, scales, zeros)
    return Weight(Scaled(dense.dtype.name, blocks), codes.astype(f"uint{bits}"), scales, zeros)


def to_fp8(dense: Array, blocks: Blocks, *, dtype: Any = _E4M3) -> Weight:
    largest = float(jnp.finfo(dtype).max)
    scales = _scales(_peaks(dense, blocks) / largest, largest, dense.dtype)
    codes = _saturate(_divide(dense, scales, blocks), dtype)
    return Weight(Scaled(dense.dtype.name, blocks), codes, scales)


def to_nf4(dense: Array, blocks: Blocks) -> Weight:
    scales = _scales(_peaks(dense, blocks), 1, dense.dtype)
    units = blocks.spread(_divisors(scales), dense.shape)
    midpoints = (NF4_LEVELS[1:] + NF4_LEVELS[:-1]) / 2
    codes = sum((dense > midpoint * units).astype(jnp.uint8) for midpoint in midpoints)
    return Weight(Nf4(dense.dtype.name, blocks), jnp.asarray(codes).astype(jnp.uint4), scales)


def to_mxfp4(dense: Array, blocks: Blocks) -> Weight:
    """The scale is the OCP's: it puts a block's peak in [4, 8), and the codes saturate at 6."""
    peaks = _peaks(dense, blocks)
    biased = jnp.maximum((lax.bitcast_convert_type(peaks, jnp.int32) >> 23) - 2, 1)
    biased = jnp.where(jnp.isfinite(peaks), biased, 255).astype(jnp.uint8)  # 255 is NaN
    scales = lax.bitcast_convert_type(biased, jnp.float8_e8m0fnu)
    codes = _saturate(_divide(dense, scales, blocks), _E2M1)
    return Weight(Scaled(dense.dtype.name, blocks), codes, scales)


def to_nvfp4(dense: Array, blocks: Blocks) -> Weight:
    ideal = _peaks(dense, blocks) / _LARGEST_E2M1
    ideal = jnp.where(jnp.isfinite(ideal), ideal, jnp.nan)
    matrix_scale = jnp.nanmax(ideal, axis=(-2, -1), keepdims=True) / _LARGEST_E4M3
    scales = lax.optimization_barrier(_saturate(ideal / _divisors(matrix_scale), _E4M3))
    codes = _saturate(_divide(dense, scales.astype(jnp.float32) * matrix_scale, blocks), _E2M1)
    return Weight(TwiceScaled(dense.dtype.name, blocks), codes, scales, matrix_scale)


def _reach(dense: Array, blocks: Blocks) -> list[Array]:
    """How far each block reaches below zero and above it, in float32."""
    # Positive floats are ordered as their bits are. XLA:CPU's maximum of floats can lose a NaN.
    integers = jnp.iinfo(f"int{8 * dense.dtype.itemsize}")
    bits = lax.bitcast_convert_type(dense, integers.dtype)
    *leading, rows, columns = blocks.grid(dense.shape)
    padded = jnp.pad(bits, [(0, 0)] * len(leading) + [(0, more) for more in blocks.overhang])
    height, width = padded.shape[-2] // rows, padded.shape[-1] // columns
    tiles = padded.reshape(*leading, rows, height, columns, width)
    # One reduction for both sides: XLA:CPU would write out the operand of each of two.
    sides = lax.reduce(
        (tiles ^ integers.min, tiles),
        (integers.dtype.type(0),) * 2,
        partial(jax.tree.map, lax.max),
        (tiles.ndim - 3, tiles.ndim - 1),
    )
    return [lax.bitcast_convert_type(side, dense.dtype).astype(jnp.float32) for side in sides]


def _peaks(dense: Array, blocks: Blocks) -> Array:
    below, above = _reach(dense, blocks)
    return jnp.where(jnp.isnan(below) | (below > above), below, above)


def _scales(ideal: Array, largest_code: float, dtype: Any) -> Array:
    """`ideal` in `dtype`. A block is not finite afterwards exactly if it was not before."""
    limits = jnp.finfo(dtype)
    # Subnormal scales are coarse, so they round up: rounding down would clip their blocks.
    scales = ideal + float(limits.smallest_subnormal) / 2
    scales = jnp.minimum(scales, float(limits.max) / largest_code * (1 - float(limits.eps)))
    # The codes must be chosen for the rounded scales, and XLA would skip the rounding.
    return lax.optimization_barrier(jnp.where(jnp.isfinite(ideal), scales, jnp.nan).astype(dtype))


def _divisors(scales: Array) -> Array:
    wide = scales.astype(jnp.float32)
    return jnp.where(wide == 0, 1, wide)


def _divide(dense: Array, scales: Array, blocks: Blocks) -> Array:
    return dense.astype(jnp.float32) / blocks.spread(_divisors(scales), dense.shape)


def _saturate(values: Array, dtype: Any) -> Array:
    largest = float(jnp.finfo(dtype).max)
    return jnp.clip(values, -largest, largest).astype(dtype)


def _packed_int2(blocks: Blocks, codes: Array, scales: Array, *zeros: Array) -> Weight:
    """Four rows to a byte, since XLA:GPU 0.11.2 computes wrong values from `jnp.int2`."""
    *leading, rows, columns = codes.shape
    fours = codes.astype(jnp.uint8).reshape(*leading, rows // 4, 4, columns)
    first, second, third, fourth = jnp.unstack(fours, axis=-2)
    packed = first | second << 2 | third << 4 | fourth << 6
    return Weight(PackedIntegers(scales.dtype.name, blocks, 2, axis=-2), packed, scales, *zeros)
