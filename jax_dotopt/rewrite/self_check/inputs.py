"""Synthetic inputs for a Region: random, but such as a program could have given it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from jax_dotopt.ir.dtypes import E8M0, DType
from jax_dotopt.ir.evaluate import Values, evaluate, stored_bytes
from jax_dotopt.ir.expr import Apply, Expr, Load, Position, loads, map_loads, parts, walk
from jax_dotopt.ir.groups import Groups
from jax_dotopt.ir.index import Axis, Computed, Digit, Index
from jax_dotopt.ir.integers import ceil_div
from jax_dotopt.ir.region import FusedDot, Input, Region

# Larger arrays repeat this many values. It is a prime, so no two tiles are alike.
PERIOD = 262_139
_TAKING_FIELDS = ("and", "rem", "shift_right_logical", "shift_right_arithmetic")


@dataclass(frozen=True)
class Recipe:
    """What a Region does not say about its inputs."""

    size: float = 1  # of floats
    side_integers: range = range(1, 12)  # large zeros or biases would swamp the codes
    positive_payloads: bool = False


# The later ones are for sums that overflow or saturate an epilogue, for integers that are
# exponents, and for prologues that round to integers, divide by a code or take its root.
RECIPES = (
    *(
        Recipe(size, integers)
        for size in (1, 2**-4)
        for integers in (Recipe.side_integers, range(124, 128), range(3))
    ),
    Recipe(2**-8),
    Recipe(2**3),
    Recipe(1, range(1, 4), positive_payloads=True),
)


@dataclass(frozen=True)
class Repeating:
    """An input of `size` bytes, of which the host holds only one period."""

    period: Values
    size: int


def evaluate_on(
    expr: Expr,
    axes: Mapping[Axis, Values | int],
    inputs: Sequence[Repeating],
    given: Mapping[Expr, Values] | None = None,
) -> Values:
    periods = [each.period for each in inputs]

    def in_period(load: Load) -> Load:
        count = periods[load.input].size * 8 // load.dtype.bits
        return replace(load, index=Index.sum([(Digit(load.index, 1, count), 1)]))

    known: dict[Expr, Values] = dict(given or {})
    for load in loads(expr):
        known[load] = evaluate(map_loads(load, in_period), axes, periods, given)
    return evaluate(expr, axes, given=known)


def expressions(region: Region) -> list[Expr]:
    (dot,), (output,) = region.dots, region.outputs
    exprs = [dot.lhs.expr, dot.rhs.expr, output.expr]
    exprs += [dot.block.term] if dot.block else []
    return exprs + ([dot.groups.size, dot.groups.before] if dot.groups else [])


def group_sizes(rng: np.random.Generator, count: int, total: int) -> Values:
    """Uneven, and with an empty group if there are several."""
    shares = rng.gamma(1, size=count) * (np.arange(count) % 5 != 2)
    return rng.multinomial(total, shares / shares.sum())


def synthetic_inputs(region: Region, recipe: Recipe, fullness: float) -> list[Repeating]:
    """The groups of a ragged dot take `fullness` of their axis."""
    (dot,), exprs = region.dots, expressions(region)
    every_load = [load for expr in exprs for load in loads(expr)]
    limits = {load.input: size for expr in exprs for load, size in _indices(expr)}
    payloads = {*dot.lhs.payloads, *dot.rhs.payloads}
    tables = {load for load in every_load if not payloads.isdisjoint(walk(load))}
    words = {
        node.operands[0]
        for expr in exprs
        for node in walk(expr)
        if isinstance(node, Apply) and node.operation in _TAKING_FIELDS
    }
    counts = _group_counts(dot, dot.groups, fullness) if dot.groups else {}

    def draw(position: int, array: Input) -> Repeating:
        # Any bits are a fine integer, so a float decides where an input is read as both.
        own = [load for load in every_load if load.input == position]
        load = max(own, key=lambda load: load.dtype.is_float)
        dtype, size = load.dtype, ceil_div(math.prod(array.shape) * array.dtype.bits, 8)
        period_bits = PERIOD * max(8, *(each.dtype.bits for each in own))
        count = ceil_div(min(size * 8, period_bits), dtype.bits)
        rng = np.random.default_rng(position)
        if position in counts:
            values = counts[position]
        elif dtype.is_float:
            values = (_values if load in tables else _scales)(rng, dtype, count, recipe)
        elif position in limits:  # a scalar, such as a loop's counter, picks the first of a stack
            values = _integers(rng, dtype, count, range(limits[position] if count > 1 else 1))
        elif load in payloads and recipe.positive_payloads:
            values = _integers(rng, dtype, count, range(1, 4))
        elif load in payloads or load in words or dtype.bits < 8:
            values = rng.integers(*dtype.bounds, count, endpoint=True)
        else:
            values = _integers(rng, dtype, count, recipe.side_integers)
        return Repeating(stored_bytes(values.astype(dtype.numpy))[:size], size)

    return [draw(*each) for each in enumerate(region.inputs)]


def _indices(expr: Expr) -> Iterator[tuple[Load, int]]:
    """The loads whose values are used as indices, each with the size of what it indexes."""

    def sources(index: Expr) -> Iterator[Load]:
        if isinstance(index, Load):
            yield index
        elif isinstance(index, Apply) and index.operation not in _TAKING_FIELDS:
            for part in parts(index):
                yield from sources(part)

    for node in walk(expr):
        for leaf in node.index.leaves() if isinstance(node, Load | Position) else ():
            if isinstance(leaf, Computed):
                yield from ((load, leaf.size) for load in sources(leaf.expr))


def _group_counts(dot: FusedDot, groups: Groups, fullness: float) -> dict[int, Values]:
    """For the inputs that say where the groups are."""
    extent = (dot.k if groups.along_depth else dot.m) // groups.unit
    sizes = group_sizes(np.random.default_rng(0), groups.count, math.ceil(extent * fullness))
    if any(isinstance(node, Apply) and node.operation == "sub" for node in walk(groups.size)):
        sizes = np.cumsum([0, *sizes])  # the program has offsets
    before = {load.input: np.array([extent // 8]) for load in loads(groups.before)}
    return before | {load.input: sizes for load in loads(groups.size)}


def _integers(rng: np.random.Generator, dtype: DType, count: int, wanted: range) -> Values:
    high = min(wanted.stop - 1, dtype.bounds[1])
    return rng.integers(wanted.start if wanted.start < high else 0, high, count, endpoint=True)


def _scales(rng: np.random.Generator, dtype: DType, count: int, recipe: Recipe) -> Values:
    """With so few bits that most prologues are exact, which narrows the tolerance."""
    size = recipe.size if dtype.bits > 8 or dtype == E8M0 else 1
    return rng.integers(4, 8, count) * 2.0 ** rng.integers(-3, -1, count) * size


def _values(rng: np.random.Generator, dtype: DType, count: int, recipe: Recipe) -> Values:
    """Narrow floats fill their range, from zeros and subnormals up, as quantised ones do."""
    if recipe.positive_payloads or dtype == E8M0:
        return _scales(rng, dtype, count, recipe)
    values = rng.standard_normal(count)
    if dtype.bits > 8:
        return values * recipe.size
    largest = float(ml_dtypes.finfo(dtype.numpy).max)
    values *= max(min(largest / 2, 128) * min(recipe.size, 1) ** 2, 1)
    values[::16] *= 2.0 ** -rng.integers(0, 24, values[::16].size)
    return values.clip(-largest, largest)
