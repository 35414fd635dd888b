"""Which values a narrower type holds exactly, and cheaper ways to get the same values in it."""

import numpy as np

from jax_dotopt.ir.dtypes import BF16, F32, DType
from jax_dotopt.ir.expr import (
    CONVERT,
    Apply,
    Constant,
    Expr,
    convert,
    integer_range,
    is_exact_sum,
    map_parts,
)


def without_exact_conversions(expr: Expr) -> Expr:
    while isinstance(expr, Apply) and expr.operation == CONVERT:
        if not is_exact_in(expr.operands[0], expr.dtype):
            break
        expr = expr.operands[0]
    return expr


def is_exact_in(expr: Expr, dtype: DType) -> bool:
    """Whether `dtype` holds every value that `expr` can have."""
    expr = without_exact_conversions(expr)
    if dtype.holds(expr.dtype):
        return True
    if dtype.is_float and expr.dtype.has_negative_zero and not dtype.has_negative_zero:
        return False
    if (bounds := integer_range(expr)) is not None:
        return dtype.covers(*bounds)
    if isinstance(expr, Constant) and dtype.is_float:
        with np.errstate(over="ignore"):
            return float(np.asarray(expr.value).astype(dtype.numpy)) == expr.value
    # bfloat16 has float32's range, so only the significand counts.
    return dtype == BF16 and _significand_bits(expr) <= BF16.significand_bits


def _significand_bits(expr: Expr) -> int:
    expr = without_exact_conversions(expr)
    if (bounds := integer_range(expr)) is not None:
        return max((max(map(abs, bounds)) - 1).bit_length(), 1)
    if isinstance(expr, Apply) and expr.operation == "mul" and expr.dtype == F32:
        factors = list(map(_significand_bits, expr.operands))
        return max(factors) if min(factors) == 1 else sum(factors)
    return expr.dtype.significand_bits


def narrowed(expr: Expr, dtype: DType) -> Expr:
    """`convert(expr, dtype)`, with as much as is exact done in the narrow type, two at a time."""
    expr = without_exact_conversions(expr)
    if dtype.is_half and expr.dtype != dtype and isinstance(expr, Apply):
        # The float32 product of two 16-bit floats is exact, so it is rounded only once.
        is_product = expr.operation == "mul" and expr.dtype == F32
        is_narrow = is_product and all(is_exact_in(part, dtype) for part in expr.operands)
        if is_narrow or (expr.operation in ("add", "sub") and is_exact_sum(expr, dtype)):
            return Apply(expr.operation, dtype, tuple(narrowed(p, dtype) for p in expr.operands))
    return convert(_narrow_within(expr), dtype)


def _narrow_within(expr: Expr) -> Expr:
    def narrow(part: Expr) -> Expr:
        return narrowed(part, part.dtype) if part.dtype.is_half else _narrow_within(part)

    is_rounding = isinstance(expr, Apply) and expr.operation == CONVERT and expr.dtype.is_half
    if is_rounding and isinstance(expr, Apply):
        return narrowed(expr.operands[0], expr.dtype)
    return map_parts(expr, narrow)
