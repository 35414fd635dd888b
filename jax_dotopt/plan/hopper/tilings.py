"""The tilings that are worth considering on Hopper."""

from collections.abc import Iterator
from itertools import product

from jax_dotopt.plan.hopper.layout import HopperLayout
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.problem import Problem
from jax_dotopt.plan.target import Target
from jax_dotopt.plan.tiling import MAX_SIDE_WORDS, WARPGROUP_ROWS, Reorder, Tiling
from jax_dotopt.plan.widths import column_counts

MAX_BLOCK_COLUMNS = 64  # for which there are registers for the sums of both halves of a block
MAX_CROWDED_COLUMNS = 32  # for four consumer warpgroups, which have few registers each
MAX_REORDERED_COLUMNS = 16  # that one warp can reorder as fast as they are used
MAX_STAGES = 6
LASTING_SIDE_DEPTH = 1024
# With more than this of the left operand in flight for each core, DRAM only gets slower.
BYTES_IN_FLIGHT = 96 * 1024

# (rows, depth groups, blocks per core)
_SHAPES = ((256, 1, 1), (256, 2, 1), (128, 1, 1), (128, 2, 1), (128, 1, 2))


def candidates(problem: Problem, target: Target) -> Iterator[Layout]:
    orders = tuple(Reorder) if problem.can_reorder else (Reorder.NONE,)
    is_synchronous = problem.converts_right or problem.block is not None
    for (rows, depth_groups, blocks_per_core), columns, depth, reorder in product(
        _SHAPES, column_counts(problem), _depths(problem), orders
    ):
        is_crowded = rows * depth_groups > 2 * WARPGROUP_ROWS and columns > MAX_CROWDED_COLUMNS
        outruns_reorder = reorder is Reorder.IN_TILE and columns > MAX_REORDERED_COLUMNS
        if is_crowded or outruns_reorder or (problem.converts_right and rows != columns):
            continue
        tiling = Tiling(
            rows,
            columns,
            depth,
            stages=1,
            depth_groups=depth_groups,
            blocks_per_core=blocks_per_core,
            drains=depth_groups > 1 or is_synchronous,
            reorder=reorder,
            by_halves=problem.block is not None and columns > MAX_BLOCK_COLUMNS,
        )
        for layout in _clusters(HopperLayout(problem, tiling, target)):
            if deep := _with_stages(layout):
                yield deep


def _depths(problem: Problem) -> tuple[int, ...]:
    if problem.left.positions:  # the depth counts kept values
        return 64, 128
    return (64, 128) if problem.left.bits >= 16 and not problem.block else (128, 256)


def _clusters(layout: Layout) -> Iterator[Layout]:
    problem, tiling, resident = layout.problem, layout.tiling, layout.target.resident_clusters
    for split, alone in enumerate(resident, start=1):
        divided = layout.with_tiling(split=split)
        # A split is for filling one wave, and a shared core for when whole ones run out.
        if split > 1 and (alone == 0 or divided.waves > 1):
            break
        if tiling.blocks_per_core == 1 or divided.workloads[0].tiles > alone:
            yield divided
    is_hungry = problem.can_outrun_l2 and problem.left.bits >= 8
    if is_hungry and layout.column_tiles > 1 and tiling.blocks_per_core == 1 and any(resident[1:2]):
        yield layout.with_tiling(sharers=2)


def _with_stages(layout: Layout) -> Layout | None:
    """The deepest ring that is of use and fits."""
    tiling, all_steps = layout.tiling, layout.total_steps
    in_flight = BYTES_IN_FLIGHT // (layout.left.payload_bytes * tiling.blocks_per_core)
    # Most of it then comes from L2, or else stays in the ring while a wide tile is multiplied.
    if layout.column_tiles > 1 or layout.narrow_columns:
        in_flight = MAX_STAGES
    two_suffice = tiling.columns <= MAX_CROWDED_COLUMNS
    fewest = min(all_steps, 2 if tiling.drains and two_suffice else 3)
    for stages in range(max(min(in_flight, MAX_STAGES, all_steps), fewest), fewest - 1, -1):
        deeper = layout.with_tiling(stages=stages)
        if deeper.fits:
            return deeper
    return None


def with_side_words(layout: Layout) -> Layout:
    """A buffer of side values should last longer than it takes to load the next."""
    if layout.column_tiles > 1:  # stages are long
        return layout
    while layout.side_depth < LASTING_SIDE_DEPTH and layout.tiling.side_words < MAX_SIDE_WORDS:
        larger = layout.with_tiling(side_words=2 * layout.tiling.side_words)
        if layout.side_depth >= layout.block_steps * layout.tiling.depth or not larger.fits:
            break
        layout = larger
    return layout
