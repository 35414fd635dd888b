"""What a sample of a Region's results should be, and how far from that a right kernel can be.

The contract's bound is for the worst inputs, and would hide a missed tail of a long K. These inputs
are random, so roundings add up as a random walk does, and the tolerance follows that.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from jax_dotopt.ir.dtypes import F16, F32, DType
from jax_dotopt.ir.evaluate import INEXACT, Values
from jax_dotopt.ir.expr import CONVERT, Apply, Constant, Expr, Sum, map_parts, walk
from jax_dotopt.ir.groups import group_count, has_ragged_rows, inside_groups, outside_groups
from jax_dotopt.ir.index import Axis, Index
from jax_dotopt.ir.region import FusedDot, Operand, Region
from jax_dotopt.ir.sequences import index_values
from jax_dotopt.rewrite.self_check.inputs import Repeating, evaluate_on

_MOST_PATCHES = 12
_MOST_LINES = 512  # rows, or columns, of all the patches together
_EDGE = 8
_AT_ONCE = 2**16

_DEVIATIONS = 8  # a random walk goes further than this once in 10**15
_FUNCTION_ERROR = 2**-16  # far above that of a GPU's exp or tanh
_FP8_SUM_ERROR = 2**-9
_TINY = 2.0**-40  # a smaller sum may have subnormal parts, which are unspecified

_Grid = Mapping[Axis, Values | int]


class Sample(NamedTuple):
    """Each has an element for each result of the sample."""

    places: Values  # in the row-major result
    values: Values
    tolerances: Values  # infinite where the contract allows anything, as after an overflow
    is_telling: Values  # whether a fault in the sum would show
    has_sum: Values

    @property
    def telling_share(self) -> float:
        return float(self.is_telling.sum() / max(self.has_sum.sum(), 1))

    def wrong(self, results: Values) -> Values:
        return np.isfinite(self.tolerances) & ~(np.abs(results - self.values) <= self.tolerances)


class _Sums(NamedTuple):
    values: Values
    errors: Values
    faulty: Values  # if, for an eighth of the depth, one operand were read one place off


@dataclass(frozen=True)
class _Patch:
    """Some rows and columns of one matrix of results. With no depths, no group has them."""

    batch: int
    rows: range
    depths: range


def result_count(dot: FusedDot) -> int:
    sharing = group_count(dot.groups) if has_ragged_rows(dot.groups) else 1
    return dot.batch.size // sharing * dot.m * dot.n


def sample_results(region: Region, inputs: Sequence[Repeating], elements: int) -> Sample:
    """Results at every edge and all over, from about `elements` values of each operand."""
    (dot,), (output,) = region.dots, region.outputs
    rng = np.random.default_rng(0)
    patches = _patches(dot, inputs, rng)
    samples = []
    for patch in patches:
        lines = min(elements // max(len(patch.depths), 1), _MOST_LINES) // len(patches)
        rows, columns = (_spread(each, lines, rng) for each in (patch.rows, range(dot.n)))
        grid: _Grid = {dot.batch: patch.batch, dot.lhs.free: rows[:, None], dot.rhs.free: columns}
        with np.errstate(all="ignore"):
            if patch.depths:
                expr, sums = inside_groups(output.expr), _sums(dot, patch, grid, inputs)
            else:
                zeros = np.zeros((len(rows), len(columns)))
                expr, sums = outside_groups(output.expr), _Sums(zeros, zeros, zeros)
            values, tolerances, faulty = _after(expr, sums, grid, inputs)
            is_telling = np.abs(faulty - values) > tolerances
        places = _places(output.index, grid)
        samples.append(
            np.broadcast_arrays(places, values, tolerances, is_telling, bool(patch.depths))
        )
    return Sample(*(np.concatenate(each, axis=None) for each in zip(*samples, strict=True)))


def _places(index: Index, grid: Mapping[Any, Values | int]) -> Values:
    return index_values(index, lambda axis: np.asarray(grid[axis], np.int64))


def _spread(among: range, count: int, rng: np.random.Generator) -> Values:
    """Both ends, and one from each of `count` equal parts."""
    count = min(max(count, _EDGE), len(among))
    starts = np.linspace(among.start, among.stop, count + 1).astype(np.int64)
    return np.unique([*among[:_EDGE], *among[-_EDGE:], *rng.integers(starts[:-1], starts[1:])])


def _patches(dot: FusedDot, inputs: Sequence[Repeating], rng: np.random.Generator) -> list[_Patch]:
    """Those with sums and those without are sampled apart, so that neither kind is missed."""
    every = list(_candidates(dot, inputs, rng))
    chosen = []
    for has_sums, most in ((True, _MOST_PATCHES), (False, _MOST_PATCHES // 4)):
        kind = [patch for patch in every if patch.rows and bool(patch.depths) == has_sums]
        inner = rng.permutation(range(1, len(kind) - 1))[: most - 2]
        chosen += [kind[i] for i in sorted({0, len(kind) - 1, *inner})] if kind else []
    return chosen


def _candidates(
    dot: FusedDot, inputs: Sequence[Repeating], rng: np.random.Generator
) -> Iterator[_Patch]:
    rows, depths, groups = range(dot.m), range(dot.k), dot.groups
    if groups is None:
        some = _spread(range(dot.batch.size), _MOST_LINES, rng)
        yield from (_Patch(batch, rows, depths) for batch in some.tolist())
        return
    batches = np.arange(dot.batch.size).reshape(-1, groups.count)
    before, sizes = (
        np.broadcast_to(evaluate_on(expr, {dot.batch: batches}, inputs), batches.shape)
        for expr in (groups.before, groups.size)
    )
    totals = np.hstack([before[:, :1], sizes]).astype(np.int64).cumsum(1)
    wrapped = totals.astype(groups.size.dtype.numpy).astype(np.int64)
    extent = dot.k if groups.along_depth else dot.m
    bounds = np.maximum.accumulate(wrapped.clip(0, extent // groups.unit), 1) * groups.unit
    for members, ends in zip(batches.tolist(), bounds.tolist(), strict=True):
        for batch, span in zip(members, map(range, ends, ends[1:]), strict=False):
            yield _Patch(batch, rows, span) if groups.along_depth else _Patch(batch, span, depths)
        if not groups.along_depth:
            yield _Patch(members[0], rows[: ends[0]], range(0))
            yield _Patch(members[0], rows[ends[-1] :], range(0))


def _sums(dot: FusedDot, patch: _Patch, grid: _Grid, inputs: Sequence[Repeating]) -> _Sums:
    step = dot.block.depth if dot.block else len(patch.depths)
    first = patch.depths.start // step * step if dot.block else patch.depths.start
    starts = np.arange(first, patch.depths.stop, step)[:, None, None]
    depths = starts + np.arange(step)  # as [block, 1, depth]
    is_inside = (depths >= patch.depths.start) & (depths < patch.depths.stop)

    def values_of(operand: Operand, expr: Expr) -> Values:
        """As [block, row or column, depth]. NumPy is much faster on parts that stay in cache."""
        lines = np.reshape(grid[operand.free], (-1, 1))
        values, each = np.zeros((len(starts), len(lines), step)), max(_AT_ONCE // depths.size, 1)
        for line in range(0, len(lines), each):
            part = slice(line, line + each)
            at: _Grid = {dot.batch: patch.batch, operand.free: lines[part], operand.depth: depths}
            np.copyto(values[:, part], evaluate_on(expr, at, inputs), "unsafe", is_inside)
        return values

    def forms(operand: Operand) -> list[Values]:
        """The values as written, then as a right kernel might have them."""
        expr = inside_groups(operand.expr)
        exprs = dict.fromkeys([*_with_function_errors(expr), _with_liberties(expr)])
        found = [values_of(operand, each) for each in exprs]
        if expr.dtype == F16:  # some tensor cores flush its subnormals
            found.append(np.where(np.abs(found[0]) < _smallest_normal(F16), 0, found[0]))
        return found

    (lhs, *other_lhs), (rhs, *other_rhs) = forms(dot.lhs), forms(dot.rhs)
    summing_error = _summing_error(dot, step)
    errors = (_reach(lhs, rhs) + _TINY) * summing_error
    errors += sum(_reach(other - lhs, rhs) for other in other_lhs if (other != lhs).any())
    errors += sum(_reach(lhs, other - rhs) for other in other_rhs if (other != rhs).any())
    late = np.pad(lhs[..., :-1], ((0, 0), (0, 0), (1, 0)))
    faulty = np.where(depths < patch.depths.start + len(patch.depths) / 8, late, lhs)
    sums = _Sums(lhs @ rhs.mT, errors, faulty @ rhs.mT)
    if dot.block is None:
        return _Sums(*(each[0] for each in sums))
    term = inside_groups(dot.block.term)
    terms = _after(term, sums, {**grid, dot.lhs.depth: starts}, inputs)
    # Partial sums may go unrounded, and their scales may be applied in another order.
    roundings = sum(isinstance(node, Apply) and node.dtype.is_half for node in set(walk(term)))
    slack = roundings**0.5 * 2**-8 + (len(starts) + 8) * 2**-23
    total, size = terms.values.sum(0), np.linalg.norm(terms.values, axis=0)
    errors = np.linalg.norm(terms.errors, axis=0) + summing_error * np.abs(total)
    errors += slack * (np.abs(total) + _DEVIATIONS / 2 * size)
    return _Sums(total, errors, terms.faulty.sum(0))


def _reach(lhs: Values, rhs: Values) -> Values:
    """A bound on any partial sum of the products, if their signs are random or all the same."""
    return np.asarray(np.abs(lhs @ rhs.mT) + _DEVIATIONS * np.sqrt(lhs**2 @ (rhs**2).mT))


def _summing_error(dot: FusedDot, depth: int) -> float:
    """As a share of the largest partial sum. Each instruction may cut off its last bit."""
    dtypes = (dot.lhs.expr.dtype, dot.rhs.expr.dtype)
    if not any(dtype.is_float for dtype in dtypes):
        return 0
    is_fp8 = all(dtype.bits <= 8 for dtype in dtypes)
    return (depth / 8 + 64) * 2**-23 + is_fp8 * _FP8_SUM_ERROR


def _after(expr: Expr, sums: _Sums, grid: _Grid, inputs: Sequence[Repeating]) -> _Sums:
    """An epilogue or a block's term. It may be steep, so it is tried all over the sums' range."""

    def at(form: Expr, totals: Values) -> Values:
        given: dict[Expr, Values] = {node: totals for node in walk(form) if isinstance(node, Sum)}
        found = evaluate_on(form, grid, inputs, given).astype(np.float64)
        return np.broadcast_to(found, totals.shape)

    values, spread = at(expr, sums.values), np.zeros(sums.values.shape)
    for form in _with_function_errors(expr):
        for share in (-1, -0.25, 0, 0.25, 1):
            moved = at(form, sums.values + share * sums.errors)
            spread = np.maximum(spread, np.abs(moved - values))
    errors = 2 * spread + _last_place(values, expr.dtype)
    is_specified = np.isfinite(errors + sums.errors)
    return _Sums(values, np.where(is_specified, errors, np.inf), at(expr, sums.faulty))


def _last_place(values: Values, dtype: DType) -> Values | int:
    if not dtype.is_float:
        return 0
    return np.asarray(
        np.abs(values) * 2.0 ** (1 - dtype.significand_bits) + _smallest_normal(dtype)
    )


def _smallest_normal(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).smallest_normal)


def _with_function_errors(expr: Expr) -> list[Expr]:
    """As written; then, if it has functions that no GPU rounds exactly, with them low and high."""

    def off_by(factor: float, node: Expr) -> Expr:
        node = map_parts(node, lambda part: off_by(factor, part))
        if not (isinstance(node, Apply) and node.operation in INEXACT):
            return node
        unrounded = Apply(node.operation, F32, node.operands)
        return Apply("mul", node.dtype, (unrounded, Constant.of(factor, F32)))

    errors = (-_FUNCTION_ERROR, _FUNCTION_ERROR)
    return list(dict.fromkeys([expr, *(off_by(1 + error, expr) for error in errors)]))


def _with_liberties(operand: Expr) -> Expr:
    """With its scales unrounded, or in TF32 if it is float32."""

    def unrounded(expr: Expr) -> Expr:
        if not (isinstance(expr, Apply) and expr.dtype.is_float and expr.dtype.bits >= 16):
            return expr
        if expr.operation not in ("mul", "div", "select_n", CONVERT):
            return expr
        return Apply(expr.operation, F32, tuple(map(unrounded, expr.operands)))

    if operand.dtype != F32:
        return unrounded(operand)
    tf32 = (Constant.of(bits, F32) for bits in (8, 10))
    return Apply("reduce_precision", F32, (unrounded(operand), *tf32))
