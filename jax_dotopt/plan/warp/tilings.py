"""The tilings that are worth considering for the warp-level kernel."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from jax_dotopt.ir.integers import round_up
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.problem import Problem
from jax_dotopt.plan.target import Target
from jax_dotopt.plan.tiling import Reorder, Tiling
from jax_dotopt.plan.warp.layout import WarpLayout
from jax_dotopt.plan.widths import column_counts

MAX_STAGES = 5
BYTES_IN_FLIGHT = 64 * 1024  # of the left operand, for each core

# (rows, depth groups, blocks per core)
_SHAPES = (
    (256, 2, 1), (256, 1, 2), (256, 1, 1), (128, 4, 1), (128, 2, 2), (128, 2, 1), (128, 1, 2),
    (64, 4, 2), (64, 4, 1), (64, 2, 1), (64, 1, 1),
)  # fmt: skip
_SLICE_DEPTHS = (64, 128, 256)
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16)


def candidates(problem: Problem, target: Target) -> Iterator[Layout]:
    orders = tuple(Reorder) if problem.can_reorder else (Reorder.NONE,)
    widths = {round_up(width, target.warp_lanes // 4) for width in column_counts(problem)}
    for (rows, depth_groups, blocks_per_core), columns, slice_depth, reorder in product(
        _SHAPES, sorted(widths, reverse=True), _SLICE_DEPTHS, orders
    ):
        tiling = Tiling(
            rows,
            columns,
            slice_depth * depth_groups,
            stages=1,
            depth_groups=depth_groups,
            blocks_per_core=blocks_per_core,
            reorder=reorder,
        )
        if whole := _with_stages(WarpLayout(problem, tiling, target)):
            yield from _splits(whole)


def _with_stages(layout: Layout) -> Layout | None:
    """The deepest ring that is of use and fits."""
    tiling = layout.tiling
    ahead = BYTES_IN_FLIGHT // (layout.left.payload_bytes * tiling.blocks_per_core)
    most = 2 if layout.target.is_amd else min(max(ahead, 2), layout.steps, MAX_STAGES - 1) + 1
    layouts = (replace(layout, tiling=replace(tiling, stages=n)) for n in range(most, 0, -1))
    return next((each for each in layouts if each.fits), None)


def _splits(whole: Layout) -> Iterator[Layout]:
    """A split is for filling one wave."""
    yield whole
    for split in _SPLITS[1:]:
        divided = replace(whole, tiling=replace(whole.tiling, split=split))
        if divided.tiles > divided.resident_clusters or not divided.fits:
            return
        yield divided
