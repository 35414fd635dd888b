"""A prologue on a whole register at once: two 16-bit values, or four bytes.

The peepholes look only at the expression. Whatever none of them takes goes through the scalar path.
"""

import struct

from jax_dotopt.codegen.scalar import (
    FP8_DECODERS,
    PAIR_TYPES,
    Body,
    before_packing,
    decode,
    encode,
    from_word,
)
from jax_dotopt.codegen.sides import Staged, staged_values
from jax_dotopt.ir.dtypes import BF16, F16, F32, I8, U8, DType
from jax_dotopt.ir.expr import Apply, Constant, Expr, Load, convert, integer_range, walk
from jax_dotopt.ir.index import Axis
from jax_dotopt.ir.sparsity import sparsity_of
from jax_dotopt.plan.exact import is_exact_in, without_exact_conversions
from jax_dotopt.plan.feed import PAIRED_OPERATIONS, Feed
from jax_dotopt.plan.sides import SIDE_SPAN


def _both_halves(bits: int) -> str:
    return f"{bits * 0x10001:#010x}u"


def _all_bytes(bits: int) -> str:
    return f"{bits * 0x01010101:#010x}u"


def _exact(dtype: DType) -> str:
    return f"Exact<{PAIR_TYPES[dtype]}>"


def _unit_step_start(dtype: DType) -> int:
    """From this power of two on, the type's lowest bit counts in ones."""
    return int(2 ** (dtype.significand_bits - 1))


def _bits_of(value: int, dtype: DType) -> int:
    if dtype == F16:
        return int.from_bytes(struct.pack(">e", value))
    return int.from_bytes(struct.pack(">f", value)[:2])


class Registers:
    """Writes into `body`, where `codes` has each payload's Codes and `sides` the side values."""

    def __init__(self, body: Body, feed: Feed, axes: dict[Axis, str]) -> None:
        self._body, self._feed, self._axes = body, feed, axes
        self._codes = {p.load: f"codes[{i}].low_bits()" for i, p in enumerate(feed.payloads)}
        self._sides: dict[Expr, Staged] = staged_values(feed)

    def store_terms(self, to: str) -> str:
        """The statement that writes the operand's registers to the array `to`."""
        expr, factor = self._feed.operand.expr, self._feed.factor
        if factor.terms > 1:
            low, high = (self._value(expr, i) for i in range(2))
            return f"split_into_terms<{factor.terms}>({low}, {high}, {to});"
        return f"{to}[0] = {self._pair(expr) if factor.values == 2 else self._bytes(expr)};"

    def _pair(self, expr: Expr) -> str:
        """Name the two values of a 16-bit float expression: a u32, or what converts to one."""
        return self._body.let("auto", self._paired(expr) or self._by_halves(expr))

    def _paired(self, expr: Expr) -> str | None:
        table = self._feed.table
        if isinstance(expr, Load) and expr in self._codes:
            return self._codes[expr]
        if expr in self._sides:
            return self._sides[expr].pair
        if table and table.pair_dtype and expr == convert(table.expr, table.pair_dtype):
            return "sides.table.pair(codes[0])"
        if not isinstance(expr, Apply) or (table and expr == table.expr):
            return None
        if exact := self._expanded(expr) or self._offset_code(expr) or self._wide_code(expr):
            return exact
        if expr.operation in PAIRED_OPERATIONS:
            a, b = map(self._pair, expr.operands)
            return f"{PAIR_TYPES[expr.dtype]}::{expr.operation}({a}, {b})"
        return None

    def _expanded(self, expr: Apply) -> str | None:
        """Where the rows are 2:4, a quad's slots share the work on its two kept values."""
        sparsity = sparsity_of(expr, self._feed.operand.free)
        code = sparsity and without_exact_conversions(sparsity.code)
        if sparsity is None or not isinstance(code, Load) or code not in self._codes:
            return None
        first, second = map(self._pair, sparsity.kept)
        return f"expand_pair({first}, {second}, {self._codes[code]}, slot)"

    def _code_and_zero(self, expr: Expr) -> tuple[Load, Expr | None] | None:
        """If this is a narrow integer code, less an integer that is no payload's."""
        value, zero = expr, None
        if isinstance(expr, Apply) and expr.operation == "sub":
            value, zero = expr.operands
            if self._feed.varies(zero) or integer_range(zero) is None:
                return None
        code = without_exact_conversions(value)
        is_code = isinstance(code, Load) and code in self._codes
        is_integer = code.dtype.kind in ("signed", "unsigned")
        return (code, zero) if isinstance(code, Load) and is_code and is_integer else None

    def _offset_code(self, expr: Apply) -> str | None:
        """An integer code, less an integer zero if there is one, in two instructions.

        Placed in the low bits of a float that counts in ones, a code reads as itself plus a bias.
        """
        found, dtype = self._code_and_zero(expr), expr.dtype
        if found is None or found[0].dtype.bits >= dtype.significand_bits:
            return None
        code, zero = found
        bias = _unit_step_start(dtype) - code.dtype.bounds[0]
        half, subtrahend = _exact(dtype), _both_halves(_bits_of(bias, dtype))
        mask = _both_halves(2**code.dtype.bits - 1)
        biased = f"mask_and_flip({self._codes[code]}, {mask}, {subtrahend})"
        if zero is not None:
            low, high = integer_range(zero) or zero.dtype.bounds
            if not dtype.covers(bias + low, bias + high):
                return None
            if isinstance(zero, Constant) or low == high:
                return f"{half}::sub({biased}, {_both_halves(_bits_of(bias + low, dtype))})"
            subtrahend = f"{half}::add({subtrahend}, {self._pair(zero)})"
        return f"{half}::sub({biased}, {subtrahend})"

    def _wide_code(self, expr: Apply) -> str | None:
        """A conversion of a payload that `_offset_code` has no room for."""
        code = next((load for load in self._codes if expr == convert(load, expr.dtype)), None)
        if code is None:
            return None
        codes = self._codes[code]
        if code.dtype in FP8_DECODERS:
            return f"{FP8_DECODERS[code.dtype]}({codes})" if expr.dtype == F16 else None
        if code.dtype == I8:
            return f"int8_codes_to_bf16({codes})"
        if code.dtype == U8:
            middle = _both_halves(_bits_of(128, BF16))
            signed = f"int8_codes_to_bf16({codes} ^ {_both_halves(128)})"
            return f"{_exact(BF16)}::add({signed}, {middle})"
        return None

    def _by_halves(self, expr: Expr) -> str:
        value, dtype = before_packing(expr), expr.dtype
        low, high = (self._value(value, i) for i in range(2))
        half = _exact(dtype) if is_exact_in(value, dtype) else PAIR_TYPES[dtype]
        return f"{half}::pack({low}, {high})"

    def _bytes(self, expr: Expr) -> str:
        if isinstance(expr, Load) and expr in self._codes:
            return self._codes[expr]
        if packed := self._raised_bytes(expr) or self._offset_bytes(expr):
            return packed
        values = (encode(self._value(before_packing(expr), i), expr.dtype) for i in range(4))
        return f"pack_bytes({', '.join(values)})"

    def _raised_bytes(self, expr: Expr) -> str | None:
        """An integer code that is shifted to the top of its byte."""
        for code, codes in self._codes.items():
            shift = I8.bits - code.dtype.bits
            raised = Apply("shift_left", I8, (convert(code, I8), Constant.of(shift, I8)))
            if expr == raised and code.dtype.kind == "signed":
                return f"{codes} << {shift} & {_all_bytes(256 - 2**shift)}"
        return None

    def _offset_bytes(self, expr: Expr) -> str | None:
        """With 128 added, each code less its zero is positive, so no byte borrows from the next."""
        exact = without_exact_conversions(expr)
        found = None if self._feed.table else self._code_and_zero(exact)
        if found is None or expr.dtype != I8:
            return None
        code, zero = found
        (lowest, highest), (low, high) = code.dtype.bounds, (zero and integer_range(zero)) or (0, 0)
        fits = all(dtype.covers(lowest - high, highest - low) for dtype in (I8, exact.dtype))
        if not fits or (zero is not None and zero.span(self._feed.operand.depth) % SIDE_SPAN):
            return None
        mask = _all_bytes(2**code.dtype.bits - 1)
        unsigned = f"mask_and_flip({self._codes[code]}, {mask}, {_all_bytes(-lowest)})"
        if zero is None and lowest == 0:
            return unsigned
        shift = f"u32({128 + lowest} - {'0' if zero is None else self._value(zero, 0)})"
        return f"({unsigned} + {shift} * {_all_bytes(1)}) ^ {_all_bytes(128)}"

    def _value(self, expr: Expr, number: int) -> str:
        """Name one of the register's values, by the scalar path."""
        bit, table = number * 32 // self._feed.factor.values, self._feed.table
        given = {side: staged.values[number] for side, staged in self._sides.items()}
        if sparsity := self._feed.operand.sparsity:
            given[sparsity.place] = "i32(slot)"
        for i, (load, codes) in enumerate(self._codes.items()):
            has_own_word = number and load.dtype.bits == 32
            word = f"codes[{i}].second" if has_own_word else f"{codes} >> {bit}"
            given[load] = decode(word, load.dtype)
        # Working out a pair and taking it apart beats working out each value alone.
        used = set(walk(expr)) if self._feed.factor.values == 2 else set()
        half = ("low", "high")[number % 2]
        if table and table.pair_dtype:
            given[table.expr] = (
                f"{PAIR_TYPES[table.pair_dtype]}::{half}(sides.table.pair(codes[0]))"
            )
        elif table:
            given[table.expr] = from_word(f"sides.table.single(codes[0], {bit})", table.expr.dtype)
        for load in self._codes:
            if load in used and not table and (exact := self._as_f16(load)):
                value = f"F16::{half}({exact})"
                given |= {convert(load, dtype): value for dtype in (F32, BF16, F16)}
                given |= {load: value} if load.dtype.is_float else {}
        return self._body.scalar(expr, given, self._axes)

    def _as_f16(self, load: Load) -> str | None:
        converted = convert(load, F16)
        if load.dtype.bits > 8 or not isinstance(converted, Apply):
            return None
        exact = self._offset_code(converted) or self._wide_code(converted)
        return exact and self._body.let("auto", exact)
