"""Scalar expressions: one element of an operand or of a result, in terms of loads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from jax_dotopt.ir.dtypes import DTYPES, F32, I32, DType
from jax_dotopt.ir.index import Axis, Computed, Index
from jax_dotopt.ir.intervals import Interval, result_interval
from jax_dotopt.ir.memo import hashed_once, remembered


class _Node:
    @remembered
    def span(self, axis: Axis) -> int:
        """As `Index.span`, for all the indices in the expression together."""
        if isinstance(self, Apply):
            return math.gcd(*(operand.span(axis) for operand in self.operands))
        return self.index.span(axis) if isinstance(self, Load | Position) else 0


@hashed_once
@dataclass(frozen=True)
class Load(_Node):
    """Reads an input's bits as an array of `dtype`, which need not be the input's own type.

    Narrower elements are numbered from the low bits of a word upwards.
    """

    input: int  # a position in Region.inputs
    dtype: DType
    index: Index  # in elements of `dtype`, from the start of the buffer


@hashed_once
@dataclass(frozen=True)
class Position(_Node):
    """An index as a number, as `iota` gives it."""

    index: Index
    dtype: DType = I32


@dataclass(frozen=True)
class Constant(_Node):
    dtype: DType
    hex: str  # as text, so that -0.0 differs from 0.0 and NaN equals itself

    @staticmethod
    def of(value: float, dtype: DType) -> Constant:
        return Constant(dtype, float(value).hex())

    @property
    def value(self) -> float:
        return float.fromhex(self.hex)


@dataclass(frozen=True)
class Sum(_Node):
    """A dot's accumulator, before any rounding."""

    dot: int = 0  # a position in Region.dots
    dtype: DType = F32


@hashed_once
@dataclass(frozen=True)
class Apply(_Node):
    """An elementwise operation, named as in `jax.lax`, whose result is rounded to `dtype`.

    Static parameters, such as a rounding method, are constants after the other operands.
    """

    operation: str
    dtype: DType
    operands: tuple[Expr, ...]

    @cached_property
    def operation_count(self) -> int:
        return 1 + sum(map(operation_count, self.operands))


Expr = Load | Position | Constant | Sum | Apply

CONVERT = "convert_element_type"
BITCAST = "bitcast_convert_type"  # between types of one width
IN_RANGE = "in_range"  # 0 <= a < b, for an integer and a constant: whether a gather hits its table


@remembered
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


def bitcast(expr: Expr, dtype: DType) -> Expr:
    """Reinterpret at the same width.

    Generated code may change a NaN's bits when it holds one as a float. So this goes underneath
    the operations that promise to keep them.
    """
    if expr.dtype == dtype:
        return expr
    match expr:
        case Load():
            return replace(expr, dtype=dtype)
        case Apply(operation, _, (source,)) if operation == BITCAST:
            return bitcast(source, dtype)
        case Apply("select_n", source_type, (which, *cases)) if source_type.is_float:
            return Apply("select_n", dtype, (which, *(bitcast(case, dtype) for case in cases)))
        case Apply("neg" | "abs" as operation, own_type, (source,)) if own_type.has_negative_zero:
            word, sign = DTYPES[f"uint{dtype.bits}"], 2 ** (dtype.bits - 1)
            name, mask = ("xor", sign) if operation == "neg" else ("and", sign - 1)
            operands = (bitcast(source, word), Constant.of(mask, word))
            return bitcast(Apply(name, word, operands), dtype)
    return Apply(BITCAST, dtype, (expr,))


def operation_count(expr: Expr) -> int:
    """The number of operations, with a shared one counted at each use."""
    return expr.operation_count if isinstance(expr, Apply) else 0


@remembered
def parts(expr: Expr) -> tuple[Expr, ...]:
    """The operands, or the run-time integers in the index."""
    if isinstance(expr, Load | Position):
        return tuple(leaf.expr for leaf in expr.index.leaves() if isinstance(leaf, Computed))
    return expr.operands if isinstance(expr, Apply) else ()


def walk(expr: Expr) -> Iterator[Expr]:
    yield expr
    for part in parts(expr):
        yield from walk(part)


@remembered
def loads(expr: Expr) -> tuple[Load, ...]:
    """The distinct loads, in order of appearance."""
    return tuple(dict.fromkeys(node for node in walk(expr) if isinstance(node, Load)))


def map_parts(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Rebuild the expression with each of its `parts` changed."""
    if isinstance(expr, Apply):
        return Apply(expr.operation, expr.dtype, tuple(map(change, expr.operands)))
    if not (isinstance(expr, Load | Position) and parts(expr)):
        return expr

    def leaf_index(leaf: Axis | Computed) -> Index:
        return Index.of(leaf if isinstance(leaf, Axis) else Computed(change(leaf.expr), leaf.size))

    return replace(expr, index=expr.index.substitute(leaf_index))


def map_loads(expr: Expr, change: Callable[[Load], Load]) -> Expr:
    expr = map_parts(expr, lambda part: map_loads(part, change))
    return change(expr) if isinstance(expr, Load) else expr


def map_sums(expr: Expr, change: Callable[[Sum], Expr]) -> Expr:
    return change(expr) if isinstance(expr, Sum) else map_parts(expr, lambda p: map_sums(p, change))


def substitute(expr: Expr, changes: Mapping[Expr, Expr]) -> Expr:
    return changes.get(expr) or map_parts(expr, lambda part: substitute(part, changes))


def map_axes(expr: Expr, indices: Mapping[Axis, Index]) -> Expr:
    """Put an index in the place of each of some axes."""
    expr = map_parts(expr, lambda part: map_axes(part, indices))
    if not isinstance(expr, Load | Position):
        return expr
    return replace(expr, index=map_index_axes(expr.index, indices))


def map_index_axes(index: Index, indices: Mapping[Axis, Index]) -> Index:
    return index.substitute(
        lambda leaf: indices[leaf] if isinstance(leaf, Axis) and leaf in indices else Index.of(leaf)
    )


@remembered
def integer_range(expr: Expr) -> Interval | None:
    """Bounds on the value, if it is sure to be an integer. A boolean counts as 0 or 1."""
    if isinstance(expr, Constant) and expr.value.is_integer():
        return int(expr.value), int(expr.value)
    exact = _unrounded_range(expr)
    if exact is not None and expr.dtype.covers(*exact):
        return exact
    return None if expr.dtype.is_float else expr.dtype.bounds


def largest_sum(left: Expr, right: Expr, depth: int) -> int:
    """A bound on a sum of `depth` products of two integers."""
    a, b = (max(map(abs, integer_range(expr) or expr.dtype.bounds)) for expr in (left, right))
    return a * b * depth


def is_exact_sum(expr: Apply, dtype: DType) -> bool:
    """Whether this adds or subtracts integers, and gives the same in `dtype` as in its own type."""
    exact = _unrounded_range(expr) if expr.operation in ("add", "sub") else None
    ranges = [exact, *map(integer_range, expr.operands)]
    fits_own_type = exact is not None and expr.dtype.covers(*exact)
    return fits_own_type and all(bounds is not None and dtype.covers(*bounds) for bounds in ranges)


def _unrounded_range(expr: Expr) -> Interval | None:
    """Bounds on a result from integers, before it is fitted to its type."""
    if isinstance(expr, Position):
        return expr.index.offset, expr.index.size - 1
    if not isinstance(expr, Apply):
        return None
    ranges = [bounds for bounds in map(integer_range, expr.operands) if bounds is not None]
    if len(ranges) < len(expr.operands):
        return None
    return result_interval(expr.operation, expr.operands[0].dtype, ranges)
