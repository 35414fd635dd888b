"""The tilings that are worth considering for a problem, and the best of them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from jax_dotopt.ir.dtypes import F32
from jax_dotopt.ir.integers import ceil_div, power_of_two, round_up
from jax_dotopt.ir.region import Refusal
from jax_dotopt.plan.cost import kernel_microseconds
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.problem import Problem
from jax_dotopt.plan.target import Target
from jax_dotopt.plan.tiling import WARPGROUP_ROWS, Reorder, Tiling

MAX_COLUMNS = 128
MAX_BLOCK_COLUMNS = 32  # a second accumulator and its term's temporaries fill the registers
MAX_CROWDED_COLUMNS = 32  # for four consumer warpgroups, which have few registers each
MAX_REORDERED_COLUMNS = 16  # that one warp can reorder as fast as they are used
MAX_STAGES = 6
# With more than this of the left operand in flight for each core, DRAM only gets slower.
BYTES_IN_FLIGHT = 96 * 1024

# (rows, depth groups, blocks per core)
_SHAPES = ((256, 1, 1), (256, 2, 1), (128, 1, 1), (128, 2, 1), (128, 1, 2))


def best_layout(problem: Problem, target: Target) -> Layout:
    if problem.block and problem.right.has_prologue:
        raise Refusal("scales for each group after the dot need the weight on the left")
    layout = min(candidates(problem, target), key=kernel_microseconds, default=None)
    if layout is None:
        depth = f"blocks of {problem.block.depth} along K" if problem.block else "this prologue"
        raise Refusal(f"no tile fits {depth}")
    return layout


def candidates(problem: Problem, target: Target) -> Iterator[Layout]:
    depths = (64, 128) if problem.left.bits == 16 and not problem.block else (128, 256)
    orders = tuple(Reorder) if problem.can_reorder else (Reorder.NONE,)
    converts_right = problem.right.has_prologue
    for (rows, depth_groups, blocks_per_core), columns, depth, reorder in product(
        _SHAPES, _column_counts(problem), depths, orders
    ):
        is_crowded = rows * depth_groups > 2 * WARPGROUP_ROWS and columns > MAX_CROWDED_COLUMNS
        outruns_reorder = reorder is Reorder.IN_TILE and columns > MAX_REORDERED_COLUMNS
        if is_crowded or outruns_reorder or (converts_right and rows != columns):
            continue
        tiling = Tiling(
            rows,
            columns,
            depth,
            stages=1,
            depth_groups=depth_groups,
            blocks_per_core=blocks_per_core,
            drains=depth_groups > 1 or converts_right or _divides(problem),
            reorder=reorder,
        )
        for split, alone in enumerate(target.resident_clusters, start=1):
            layout = Layout(problem, replace(tiling, split=split), target)
            # A split is for filling one wave, and a shared core for when whole ones run out.
            if split > 1 and (alone == 0 or layout.waves > 1):
                break
            if (blocks_per_core == 1 or layout.tiles > alone) and (deep := _with_stages(layout)):
                yield deep


def _divides(problem: Problem) -> bool:
    """Division of float32 calls a subroutine, which serialises wgmmas that outlive their stage."""
    return any(node.operation == "div" and node.dtype == F32 for node in problem.left.operations)


def _column_counts(problem: Problem) -> list[int]:
    """Widths that cut the right operand evenly. Narrower ones can fill the cores better."""
    if problem.right.has_prologue:
        return [WARPGROUP_ROWS]
    extent = problem.right.extent
    fewest = ceil_div(extent, MAX_BLOCK_COLUMNS if problem.block else MAX_COLUMNS)
    counts = (fewest, ceil_div(fewest * 9, 8), ceil_div(fewest * 4, 3), 2 * fewest, 4 * fewest)
    widths = {round_up(ceil_div(extent, count), 8) for count in counts}
    widths = {width for width in widths if width >= min(extent, 32)} or {max(widths)}
    if not problem.right.depth_contiguous:  # a line must be a whole swizzle
        widths = {max(power_of_two(width), 16) for width in widths}
    return sorted(widths, reverse=True)


def _with_stages(layout: Layout) -> Layout | None:
    """The deepest ring that is of use and fits."""
    tiling, all_steps = layout.tiling, layout.total_steps
    in_flight = BYTES_IN_FLIGHT // (layout.left.payload_bytes * tiling.blocks_per_core)
    fewest = min(all_steps, 2 if tiling.drains and tiling.columns <= MAX_CROWDED_COLUMNS else 3)
    for stages in range(max(min(in_flight, MAX_STAGES, all_steps), fewest), fewest - 1, -1):
        deeper = replace(layout, tiling=replace(tiling, stages=stages))
        if deeper.fits:
            return deeper
    return None
