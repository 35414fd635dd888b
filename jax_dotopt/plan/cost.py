"""The parts of an estimate of time that every kernel shares."""

from functools import lru_cache

from jax_dotopt.ir.dtypes import BF16, F16, F32, DType
from jax_dotopt.ir.expr import CONVERT, Apply, Expr, walk
from jax_dotopt.ir.sparsity import BLOCK
from jax_dotopt.plan.feed import PAIRED_OPERATIONS, Feed
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.problem import Problem
from jax_dotopt.plan.sides import Grid

_DIRECT_INSTRUCTIONS = 1.35  # more for a pair that is packed and not reordered
_POSITION_INSTRUCTIONS = 1.4  # for a pair of kept values
_EXPANDING_INSTRUCTIONS = 3.5  # for a pair that is picked from kept values
_DIVISION_INSTRUCTIONS = {BF16: 3, F16: 7, F32: 16}
_GATHER_LOAD_INSTRUCTIONS = 12
_COLUMN_LOAD_INSTRUCTIONS = 0.6  # for each sum: shared memory is already busy with the operands
_SHARPNESS = 4.3  # of the soft maximum


def _instructions(node: Expr) -> float:
    """For one element, by the scalar path."""
    if not isinstance(node, Apply):
        return _GATHER_LOAD_INSTRUCTIONS
    if node.operation == "div":
        return _DIVISION_INSTRUCTIONS.get(node.dtype, 24)
    if node.operation == CONVERT:
        return 5 if node.dtype.is_float and node.dtype.bits < 16 else 0.75
    return 1 if node.dtype == F32 else 2.5


def _decode_instructions(code: DType) -> float:
    return 0.5 if code.bits >= 16 else 2 if code.is_float else 4 if code.bits == 8 else 2.75


@lru_cache(maxsize=256)
def pair_instructions(feed: Feed) -> float:
    """Roughly how many instructions turn two stored codes into two values."""
    if feed.operand.sparsity:
        return _EXPANDING_INSTRUCTIONS + _converting_instructions(feed) / BLOCK
    return _converting_instructions(feed) + _POSITION_INSTRUCTIONS * bool(feed.positions)


def _converting_instructions(feed: Feed) -> float:
    if not feed.has_prologue and feed.factor.terms == 1:
        return 0.5
    if feed.factor.values > 2 and len(feed.operations) <= 3 and not feed.table:
        return 2
    if feed.table:
        count = 3.0 if feed.table.pair_dtype else 5.0
    else:
        count = sum(_decode_instructions(payload.load.dtype) for payload in feed.payloads)
    codes = [payload.load for payload in feed.payloads]
    for node in feed.operations:
        is_half = isinstance(node, Apply) and node.dtype.is_half
        if isinstance(node, Apply) and is_half and node.operation in PAIRED_OPERATIONS:
            count += 0.25 if node.operation == "sub" else 1  # a zero merges into the decoding
        elif isinstance(node, Apply) and is_half and node.operands[0] in codes:
            count += 2.5 if node.operands[0].dtype.is_float and node.dtype == BF16 else 0
        else:
            count += 2 * _instructions(node)
    return count + 6 * (feed.factor.terms - 1) + len(feed.sides.of_depths.words)


def _side_instructions(grid: Grid) -> float:
    return sum(2 + sum(isinstance(n, Apply) for n in walk(value)) for value in grid.values)


@lru_cache(maxsize=256)
def _term_instructions(problem: Problem) -> float:
    """For one sum of a block."""
    if problem.block is None:
        return 0
    if not problem.block_is_proportional:
        return 8
    applied = [node for node in walk(problem.block.term) if isinstance(node, Apply)]
    of_columns = len(problem.right_prepared.sides.of_rows.words)
    has_both = of_columns and problem.left.sides.of_rows.words
    divides = any(node.operation == "div" and node.dtype == F32 for node in applied[:2])
    is_integer = not problem.arithmetic.sum_dtype.is_float
    arithmetic = 1 + bool(has_both) + is_integer + divides * _DIVISION_INSTRUCTIONS[F32]
    return arithmetic + of_columns * _COLUMN_LOAD_INSTRUCTIONS


def stage_instructions(layout: Layout, columns: int) -> float:
    """That turn a stage's codes into values and its blocks into terms, for 128 lanes together."""
    problem, tiling, left = layout.problem, layout.tiling, layout.problem.left
    pairs = tiling.rows * tiling.depth / 256
    instructions = pairs * pair_instructions(left)
    for payload in left.payloads:
        is_direct = not (tiling.reorders or (payload.is_plain_across_rows and payload.bits >= 4))
        if is_direct and payload.bits < left.factor.dtype.bits:
            instructions += pairs * _DIRECT_INSTRUCTIONS / payload.rows_served
    if problem.converts_right:
        instructions += pairs * (pair_instructions(layout.right.feed) + 1)
    if left.sides.of_rows.span and not left.sides.gather:
        instructions += pairs * _side_instructions(left.sides.of_rows) / left.sides.of_rows.span
    if problem.block:
        instructions += 2 * pairs * columns / layout.block_depth * _term_instructions(problem)
    return instructions


def slowest(*times: float) -> float:
    """A soft maximum, since work that overlaps is never hidden completely."""
    return float(sum(time**_SHARPNESS for time in times) ** (1 / _SHARPNESS))
