"""The tilings that are worth considering for the warp-level kernel."""

from collections.abc import Iterable, Iterator
from itertools import islice, product

from jax_dotopt.ir.integers import round_up
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.problem import Problem
from jax_dotopt.plan.target import Target
from jax_dotopt.plan.tiling import MAX_SIDE_WORDS, Reorder, Tiling
from jax_dotopt.plan.warp.layout import WarpLayout
from jax_dotopt.plan.widths import column_counts

MAX_STAGES = 5
MAX_DEPTH = 512
BYTES_IN_FLIGHT = 64 * 1024  # of the left operand, for each core

# (rows, depth groups, blocks per core)
_SHAPES = (
    (256, 2, 1), (256, 1, 2), (256, 1, 1), (128, 4, 1), (128, 2, 2), (128, 2, 1), (128, 1, 2),
    (64, 4, 2), (64, 4, 1),
)  # fmt: skip
# For when no other tile fits.
_SMALL_SHAPES = ((128, 1, 1), (64, 2, 1), (64, 1, 1))
_SMALL_COLUMNS = 16
_SLICE_DEPTHS = (64, 128, 256)
_SPLITS = (2, 3, 4, 6, 8, 12, 16)


def candidates(problem: Problem, target: Target) -> Iterator[Layout]:
    step = target.warp_lanes // 4
    widths = sorted({round_up(width, step) for width in column_counts(problem)}, reverse=True)
    wholes = list(_unsplit(problem, target, product(_SHAPES, widths)))
    wholes = wholes or list(_unsplit(problem, target, product(_SMALL_SHAPES, [_SMALL_COLUMNS])))
    for whole in wholes:
        yield whole
        yield from _splits(whole)


def _unsplit(
    problem: Problem, target: Target, tiles: Iterable[tuple[tuple[int, int, int], int]]
) -> Iterator[Layout]:
    for ((rows, depth_groups, blocks_per_core), columns), slice_depth, reorder in product(
        tiles, _SLICE_DEPTHS, _reorders(problem)
    ):
        depth = slice_depth * depth_groups
        if depth <= MAX_DEPTH and (slice_depth == _SLICE_DEPTHS[0] or depth <= problem.left.depth):
            tiling = Tiling(
                rows, columns, depth, 1, depth_groups, 1, blocks_per_core, reorder=reorder
            )
            yield from _rings(WarpLayout(problem, tiling, target))


def _reorders(problem: Problem) -> tuple[Reorder, ...]:
    if not problem.can_reorder:
        return (Reorder.NONE,)
    return Reorder.BY_COPY, Reorder.IN_TILE if problem.can_reorder_in_tile else Reorder.NONE


def _rings(layout: Layout) -> Iterator[Layout]:
    """The deepest that is of use and fits, and the next, which has more room for side values."""
    ahead = BYTES_IN_FLIGHT // (layout.left.payload_bytes * layout.tiling.blocks_per_core)
    most = 2 if layout.target.is_amd else min(max(ahead, 2), layout.steps, MAX_STAGES - 1) + 1
    rings = (layout.with_tiling(stages=stages) for stages in range(most, 0, -1))
    for ring in islice((each for each in rings if each.fits), 2):
        yield (widest := _with_side_words(ring))
        if widest.tiling.side_words == MAX_SIDE_WORDS or not widest.side_buffers:
            return


def _with_side_words(layout: Layout) -> Layout:
    """The whole block waits for each fill, so the buffer is as large as fits."""
    words = MAX_SIDE_WORDS
    while words > layout.tiling.side_words:
        if (larger := layout.with_tiling(side_words=words)).fits:
            return larger
        words //= 2
    return layout


def _splits(whole: Layout) -> Iterator[Layout]:
    """A split is for filling one wave."""
    for split in _SPLITS:
        if whole.problem.groups or whole.tiles * split > whole.resident_clusters:
            return
        if (divided := whole.with_tiling(split=split)).fits:
            yield divided
