"""Prologues as functions of (codes, a scale for each row, a zero for each row), and all codes."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from support.cases import CODES, HALVES


class Prologue(NamedTuple):
    fn: object
    codes: str
    dtype: str
    scales: str
    zeros: str

    def arguments(self):
        """Every code, in both halves of a pair and beside different neighbours, in every row."""
        bits = jax.dtypes.itemsize_bits(jnp.dtype(self.codes))
        rng = np.random.default_rng(0)
        codes = rng.permutation(np.arange(2**bits, dtype=f"uint{max(bits, 8)}"))
        if self.codes == "bfloat16":  # XLA reads its subnormals as zero on a CPU
            codes[codes & 0x7F80 == 0] &= 0x8000
        if bits == 16:
            codes = np.stack([codes, np.roll(codes, 1)]).reshape(64, -1)
        else:
            row = np.resize(np.concatenate([codes, codes[::-1]]), 512)
            codes = np.stack([np.roll(row, shift) for shift in range(64)])
        scales = rng.normal(size=(64, 1)) * 2.0 ** rng.integers(-4, 5, (64, 1))
        zeros = rng.integers(-128, 128, (64, 1)).astype(np.int32)
        return (
            codes.view(jnp.dtype(self.codes)),
            scales.astype(self.scales),
            zeros.astype(self.zeros),
        )


def _spellings(dtype):
    """Each peephole, and the near misses that it must leave to the general path."""
    f32, i32 = jnp.float32, jnp.int32
    return {
        "converted": (lambda q, *_: q.astype(dtype), dtype, dtype),
        "scaled": (lambda q, s, _: q.astype(dtype) * s, dtype, dtype),
        "scaled_in_f32": (lambda q, s, _: (q.astype(f32) * s).astype(dtype), "float32", dtype),
        "float_zero": (lambda q, s, z: (q.astype(dtype) - z * s) * s, dtype, dtype),
        "nibble_zero": (lambda q, s, z: (q.astype(dtype) - z.astype(dtype)) * s, dtype, "uint4"),
        "byte_zero": (lambda q, s, z: (q.astype(dtype) - z.astype(dtype)) * s, dtype, "int8"),
        "wide_zero": (lambda q, _, z: (q.astype(i32) - z.astype(i32)).astype(dtype), dtype, "int8"),
        "wrapping_zero": (lambda q, _, z: (q.astype(z.dtype) - z).astype(dtype), dtype, "uint8"),
    }


PROLOGUES = {
    f"{name}-{codes}-{dtype}": Prologue(fn, codes, dtype, scales, zeros)
    for codes, dtype in itertools.product((*CODES, "float8_e4m3fnuz", "float8_e5m2fnuz"), HALVES)
    for name, (fn, scales, zeros) in _spellings(dtype).items()
}


def _divided_by_code(code, scale, _):
    """The largest codes become infinite: a bf16 one's reciprocal is subnormal."""
    return scale / (code * 4 * 0.25)


_BF16 = "bfloat16"
PROLOGUES |= {
    name: Prologue(fn, codes, dtype, dtype, "int8")
    for name, codes, dtype, fn in (
        ("rounds_each_step", _BF16, _BF16, lambda v, *_: (v + 192) - 192),
        ("unsigned_wraps", "uint8", _BF16, lambda q, *_: (q - 8).astype(_BF16)),
        ("nibble_less_eight", "uint4", _BF16, lambda q, *_: (q.astype("int8") - 8).astype(_BF16)),
        ("saturates", _BF16, _BF16, lambda v, *_: v.astype("int8").astype(_BF16)),
        ("between_halves", "float16", _BF16, lambda v, *_: v.astype(_BF16)),
        ("wide_integers", "int16", "float16", lambda q, *_: q.astype("float16")),
        *((f"divides-{dtype}", dtype, dtype, lambda v, s, _: v / s) for dtype in HALVES),
        *((f"divided-by-{dtype}", dtype, dtype, _divided_by_code) for dtype in HALVES),
        ("hides_a_nan", "int4", _BF16, lambda q, s, _: jnp.where(s > 0, q.astype(_BF16) / 0, 0)),
    )
}


def assert_same_values(actual, expected):
    """Subnormals are unspecified: XLA flushes them on a CPU.

    So does the thread that runs a host kernel, even one that would round to the least normal.
    """
    tiny = np.finfo(np.float32).tiny
    actual, expected = (np.where(np.abs(v) <= tiny, 0, v) for v in (actual, expected))
    np.testing.assert_array_equal(actual, expected)
