"""How many columns a tile may have."""

from jax_dotopt.ir.groups import Groups
from jax_dotopt.ir.integers import ceil_div, power_of_two, round_up
from jax_dotopt.plan.problem import Problem
from jax_dotopt.plan.tiling import WARPGROUP_ROWS
from jax_dotopt.plan.workload import likely_sizes

MAX_COLUMNS = 128
MAX_ROUNDED_COLUMNS = 32  # a block's sums and the temporaries of its term fill the registers
# The widest are for groups of about 128 rows, half of which would need two tiles of that many.
_RAGGED_COLUMNS = (8, 16, 32, 48, 64, 80, 96, 112, 128, 144)


def column_counts(problem: Problem) -> list[int]:
    """Widths that cut the right operand evenly. Narrower ones can fill the cores better."""
    if problem.converts_right:
        return [WARPGROUP_ROWS]
    if problem.groups and problem.has_ragged_columns:
        return _ragged_column_counts(problem, problem.groups)
    extent, is_rounded = problem.columns, problem.block and not problem.block_is_proportional
    fewest = ceil_div(extent, MAX_ROUNDED_COLUMNS if is_rounded else MAX_COLUMNS)
    counts = (fewest, ceil_div(fewest * 9, 8), ceil_div(fewest * 4, 3), 2 * fewest, 4 * fewest)
    widths = {round_up(ceil_div(extent, count), 8) for count in counts}
    widths = {width for width in widths if width >= min(extent, 32)} or {max(widths)}
    if not problem.arithmetic.sum_dtype.is_float:  # wider integer instructions go in steps of 16
        widths = {round_up(width, 16) if width > 24 else width for width in widths}
    in_place = problem.right_in_place
    # A line must be a whole swizzle, and a tile must not straddle columns that share a scale.
    has_whole_swizzles = in_place and not in_place.payloads[0].depth_contiguous
    if has_whole_swizzles or problem.left.sides.of_rows.facing:
        widths = {max(power_of_two(width), 16) for width in widths}
    return sorted(widths, reverse=True)


def _ragged_column_counts(problem: Problem, groups: Groups) -> list[int]:
    """From about half of a typical group to all of the largest that is likely."""
    routings = likely_sizes(groups, problem.columns)
    typical, largest = routings[0].mean(), max(sizes.max() for sizes in routings)
    widths = [width for width in _RAGGED_COLUMNS if width <= MAX_COLUMNS or not problem.block]
    widest = next((width for width in widths if width >= largest), widths[-1])
    return [width for width in widths[::-1] if min(typical, MAX_COLUMNS) / 2 <= width <= widest]
