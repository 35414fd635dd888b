"""A prologue on two adjacent k at once, in paired 16-bit arithmetic wherever that is exact.

The peepholes look only at the expression. Whatever none of them takes goes through the scalar path.
"""

import struct
from collections.abc import Mapping
from dataclasses import replace

from jax_dotopt.codegen.scalar import FP8_DECODERS, PAIR_TYPES, Body, before_packing, decode
from jax_dotopt.ir.dtypes import BF16, F16, F32, DType
from jax_dotopt.ir.expr import (
    CONVERT,
    Apply,
    Expr,
    Load,
    convert,
    integer_range,
    is_exact_sum,
    loads,
)
from jax_dotopt.plan.feed import PAIRED_OPERATIONS


def _both_halves(bits: int) -> str:
    return f"{bits * 0x10001:#010x}u"


def _unit_step_start(dtype: DType) -> int:
    """From this power of two on, the type's lowest bit counts in ones."""
    return int(2 ** (dtype.significand_bits - 1))


def _bits_of(value: int, dtype: DType) -> int:
    if dtype == F16:
        return int.from_bytes(struct.pack(">e", value))
    return int.from_bytes(struct.pack(">f", value)[:2])


class Pairs:
    """Writes into `body`, in which `codes` holds a code of the payload in each half."""

    def __init__(self, body: Body, payload: Load, sides: Mapping[Expr, str]) -> None:
        self._body, self._payload, self._sides = body, payload, sides

    def pair(self, expr: Expr) -> str:
        """Name the two values of a 16-bit float expression."""
        if expr == self._payload:
            return "codes"
        return self._body.let("u32", self._peephole(expr) or self._by_halves(expr))

    def _peephole(self, expr: Expr) -> str | None:
        if not isinstance(expr, Apply) or not self._varies(expr):
            return None
        if exact := self._offset_code(expr, expr.dtype) or self._wide_code(expr):
            return exact
        if expr.operation in PAIRED_OPERATIONS:
            a, b = map(self.pair, expr.operands)
            return f"{PAIR_TYPES[expr.dtype]}::{expr.operation}({a}, {b})"
        inner = expr.operands[0]
        if (
            expr.operation == CONVERT
            and isinstance(inner, Apply)
            and is_exact_sum(inner, expr.dtype)
        ):
            # A side value has to stay as it was written, to be recognised.
            terms = tuple(
                convert(term, expr.dtype) if self._varies(term) else replace(expr, operands=(term,))
                for term in inner.operands
            )
            return self.pair(Apply(inner.operation, expr.dtype, terms))
        return None

    def _varies(self, expr: Expr) -> bool:
        return self._payload in loads(expr)

    def _offset_code(self, expr: Apply, dtype: DType) -> str | None:
        """An integer code, less an integer zero if there is one, in two instructions.

        Placed in the low bits of a float that counts in ones, a code reads as itself plus a bias.
        """
        code, zero = self._payload.dtype, None
        if expr.operation == "sub" and not self._varies(expr.operands[1]):
            value, zero = expr.operands
        else:
            value = expr
        fits = code.kind in ("signed", "unsigned") and code.bits < dtype.significand_bits
        if not fits or value != convert(self._payload, dtype):
            return None
        bias = _unit_step_start(dtype) - code.bounds[0]
        half, subtrahend = PAIR_TYPES[dtype], _both_halves(_bits_of(bias, dtype))
        mask = _both_halves(2**code.bits - 1)
        biased = f"mask_and_flip(codes, {mask}, {subtrahend})"
        if zero is not None:
            bounds = integer_range(zero)
            if bounds is None or not dtype.covers(bias + bounds[0], bias + bounds[1]):
                return None
            subtrahend = f"{half}::add({subtrahend}, {self.pair(zero)})"
        return f"{half}::sub({biased}, {subtrahend})"

    def _wide_code(self, expr: Apply) -> str | None:
        """A conversion of the payload that `_offset_code` has no room for."""
        code = self._payload.dtype
        if expr != convert(self._payload, expr.dtype):
            return None
        if code in FP8_DECODERS:
            return f"{FP8_DECODERS[code]}(codes)" if expr.dtype == F16 else None
        if code.name == "int8":
            return "int8_codes_to_bf16(codes)"
        if code.name == "uint8":
            middle = _both_halves(_bits_of(128, BF16))
            return f"Bf16::add(int8_codes_to_bf16(codes ^ {_both_halves(128)}), {middle})"
        return None

    def _by_halves(self, expr: Expr) -> str:
        source = expr if expr in self._sides else before_packing(expr)
        low, high = (self._half(source, half) for half in ("low", "high"))
        return f"{PAIR_TYPES[expr.dtype]}::pack({low}, {high})"

    def _half(self, expr: Expr, half: str) -> str:
        payload, given = self._payload, dict(self._sides)
        if self._varies(expr):
            given[payload] = decode("codes" if half == "low" else "codes >> 16", payload.dtype)
            if payload.dtype.bits <= 8 and payload.dtype.kind != "bool":
                # Decoding the pair and taking it apart beats decoding each code alone.
                exact = f"F16::{half}({self.pair(convert(payload, F16))})"
                given |= {convert(payload, dtype): exact for dtype in (F32, BF16, F16)}
                given |= {payload: exact} if payload.dtype.is_float else {}
        return self._body.scalar(expr, given, {})
