"""Scalar expressions: one element of an operand or of a result, in terms of loads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from jax_dotopt.ir.dtypes import F32, DType
from jax_dotopt.ir.index import Axis, Index


@dataclass(frozen=True)
class Load:
    input: int  # a position in Region.inputs
    dtype: DType
    index: Index  # in elements, from the start of the buffer


@dataclass(frozen=True)
class Constant:
    dtype: DType
    hex: str  # as text, so that -0.0 differs from 0.0 and NaN equals itself

    @staticmethod
    def of(value: float, dtype: DType) -> Constant:
        return Constant(dtype, float(value).hex())

    @property
    def value(self) -> float:
        return float.fromhex(self.hex)


@dataclass(frozen=True)
class Sum:
    """A dot's accumulator, before any rounding."""

    dot: int = 0  # a position in Region.dots
    dtype: DType = F32


@dataclass(frozen=True)
class Apply:
    """An elementwise operation, named as in `jax.lax`, whose result is rounded to `dtype`."""

    operation: str
    dtype: DType
    operands: tuple[Expr, ...]

    @cached_property
    def operation_count(self) -> int:
        return 1 + sum(map(operation_count, self.operands))


Expr = Load | Constant | Sum | Apply

CONVERT = "convert_element_type"


def convert(expr: Expr, dtype: DType) -> Expr:
    """Convert, skipping earlier conversions that changed no value."""
    while isinstance(expr, Apply) and expr.operation == CONVERT:
        (source,) = expr.operands
        # Out of range, an integer wraps and a float saturates, so a change of kind must stay.
        same_overflow = dtype.is_float or source.dtype.is_float == expr.dtype.is_float
        if not (expr.dtype.holds(source.dtype) and same_overflow):
            break
        expr = source
    return expr if expr.dtype == dtype else Apply(CONVERT, dtype, (expr,))


def operation_count(expr: Expr) -> int:
    """The number of operations, with a shared one counted at each use."""
    return expr.operation_count if isinstance(expr, Apply) else 0


def walk(expr: Expr) -> Iterator[Expr]:
    yield expr
    if isinstance(expr, Apply):
        for operand in expr.operands:
            yield from walk(operand)


def loads(expr: Expr) -> tuple[Load, ...]:
    """The distinct loads, in order of appearance."""
    return tuple(dict.fromkeys(node for node in walk(expr) if isinstance(node, Load)))


def span(expr: Expr, axis: Axis) -> int:
    """As `Index.span`, for all the loads together."""
    return math.gcd(*(load.index.span(axis) for load in loads(expr)))


def map_loads(expr: Expr, change: Callable[[Load], Load]) -> Expr:
    if isinstance(expr, Apply):
        operands = tuple(map_loads(operand, change) for operand in expr.operands)
        return Apply(expr.operation, expr.dtype, operands)
    return change(expr) if isinstance(expr, Load) else expr


def integer_range(expr: Expr) -> tuple[int, int] | None:
    """Bounds on the value, if it is sure to be an integer that no rounding or wrapping changed."""
    if isinstance(expr, Constant) and expr.value.is_integer():
        return int(expr.value), int(expr.value)
    exact = _unrounded_range(expr)
    if exact is not None and expr.dtype.covers(*exact):
        return exact
    return None if expr.dtype.is_float else expr.dtype.bounds


def is_exact_sum(expr: Apply, dtype: DType) -> bool:
    """Whether this adds or subtracts integers, and gives the same in `dtype` as in its own type."""
    exact = None if expr.operation == CONVERT else _unrounded_range(expr)
    ranges = [exact, *map(integer_range, expr.operands)]
    fits_own_type = exact is not None and expr.dtype.covers(*exact)
    return fits_own_type and all(bounds is not None and dtype.covers(*bounds) for bounds in ranges)


def _unrounded_range(expr: Expr) -> tuple[int, int] | None:
    """Bounds on a conversion, sum or difference of integers, before it is fitted to its type."""
    if not isinstance(expr, Apply) or expr.operation not in (CONVERT, "add", "sub"):
        return None
    match expr.operation, [integer_range(operand) for operand in expr.operands]:
        case _, [only]:
            return only
        case "add", [(low, high), (other_low, other_high)]:
            return low + other_low, high + other_high
        case "sub", [(low, high), (other_low, other_high)]:
            return low - other_high, high - other_low
    return None
