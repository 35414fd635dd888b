"""How many registers a thread needs for multiplying."""

from jax_dotopt.ir.expr import loads
from jax_dotopt.plan.payload import Payload
from jax_dotopt.plan.problem import Problem
from jax_dotopt.plan.tiling import Tiling

SIDE_REGISTERS = 8  # a quad of values, and their converted forms
GROUP_REGISTERS = 4
POSITION_REGISTERS = 8


def registers_needed(problem: Problem, tiling: Tiling) -> int:
    left = problem.left
    accumulators, fragments = tiling.columns, 24 * left.factor.terms
    addresses = 16 + GROUP_REGISTERS * bool(problem.groups)
    fragments += POSITION_REGISTERS * bool(left.positions)
    sides = SIDE_REGISTERS * (len(left.sides.of_rows.words) + len(left.sides.of_depths.words))
    codes = sum(_reader_registers(payload, problem, tiling) for payload in left.payloads)
    if tiling.by_halves:
        accumulators += tiling.columns // 2
        fragments, codes, sides = fragments // 2, codes // 2, sides // 4
    elif problem.block:
        # A term that rounds needs about as many temporaries as there are sums.
        accumulators += tiling.columns * (1 if problem.block_is_proportional else 2)
    return accumulators + fragments + codes + sides + addresses


def _reader_registers(payload: Payload, problem: Problem, tiling: Tiling) -> int:
    """A lane's 32 codes, and where they are scattered, their addresses or neighbours."""
    if tiling.reorders or payload.is_plain_across_rows:
        return payload.bits
    if payload.rows_served > 1:
        return max(payload.bits // payload.rows_served, 4) + 4
    if payload.bits == 32:
        return 48
    return 24 if problem.has_ragged_columns and payload.bits < 16 else 16  # for two main loops


def epilogue_batch(problem: Problem) -> int:
    """How many quads have their loads in flight. A ragged tile is wider, and so has less room."""
    if not problem.has_ragged_columns:
        return 16
    axes = problem.left.operand.free, problem.right.free
    full_loads = sum(all(map(load.span, axes)) for load in loads(problem.output.expr))
    return 8 if full_loads <= 1 else 4
