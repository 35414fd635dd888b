"""Decides whether and how a Region runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from jax_dotopt.config import Overrides
from jax_dotopt.ir.integers import ceil_div
from jax_dotopt.ir.region import Refusal, Region
from jax_dotopt.plan.gain import check_gain
from jax_dotopt.plan.layout import Layout, Tile
from jax_dotopt.plan.problem import make_problem
from jax_dotopt.plan.search import best_layout
from jax_dotopt.plan.sides import Sides, choose_sides
from jax_dotopt.plan.steps import Address, Launch, TensorMap
from jax_dotopt.plan.target import Target
from jax_dotopt.plan.tiling import Reorder, Tiling

REORDER_THREADS = 256


@dataclass(frozen=True)
class Plan:
    region: Region
    sides: Sides
    layout: Layout
    swizzles_left: bool

    @property
    def scratch_bytes(self) -> int:
        """For the reordered copy of the right operand. It is the call's last result."""
        right = self.layout.problem.right
        copies = self.layout.tiling.reorder is Reorder.BY_COPY
        return 2 * right.extent * right.depth if copies else 0

    def steps(self, kernels: Sequence[str]) -> list[Launch]:
        """`kernels` names the dot's kernel, then the reordering one if the plan has it."""
        layout, tiling = self.layout, self.layout.tiling
        buffers = tuple(map(Address, range(len(self.region.inputs) + len(self.region.outputs))))
        left = _tensor_map(layout.left, swizzled=self.swizzles_left, long_lines=tiling.split == 1)
        right = _tensor_map(layout.right, swizzled=True, long_lines=False)
        launches = []
        if self.scratch_bytes:
            scratch, octets = Address(len(buffers)), self.scratch_bytes // 16
            grid = (ceil_div(octets, REORDER_THREADS), 1, 1)
            source = Address(right.address.buffer)
            launches.append(Launch(kernels[1], grid, (REORDER_THREADS, 1, 1), (source, scratch)))
            right = replace(right, address=scratch, byte_strides=(right.shape[0],))
        dot = Launch(
            kernels[0],
            grid=(layout.clusters * tiling.split, 1, 1),
            block=(tiling.threads, 1, 1),
            arguments=(left, right, *buffers),
            shared_bytes=layout.shared_bytes,
            cluster=(tiling.split, 1, 1),
            dependent=bool(launches),
        )
        return [*launches, dot]


@lru_cache(maxsize=1024)
def plan_region(region: Region, target: Target, overrides: Overrides) -> Plan:
    """Raises Refusal if there is no kernel for the region, or XLA would be as fast."""
    if not target.has_kernels:
        raise Refusal(f"there is no kernel for {target.name}")
    sides = choose_sides(region.dots[0], target)
    if not overrides.swap:
        sides = Sides(False, "swapping is switched off")
    problem = make_problem(region, sides.swapped)
    if isinstance(overrides.tiling, Tiling):
        layout = Layout(problem, overrides.tiling, target)
        if not layout.fits:
            raise Refusal(f"{overrides.tiling} does not fit this dot")
    else:
        layout = best_layout(problem, target)
    if not overrides.force:
        check_gain(layout)
    return Plan(region, sides, layout, overrides.swizzle)


def _tensor_map(tile: Tile, *, swizzled: bool, long_lines: bool) -> TensorMap:
    feed = tile.feed
    along, across = (
        (feed.depth, feed.extent) if feed.depth_contiguous else (feed.extent, feed.depth)
    )
    # The next stage reads the neighbouring 128 bytes, and DRAM gives both faster together. For
    # 4-bit codes that is a whole stage more in flight, which costs more than it gains.
    reads_on = long_lines and feed.depth_contiguous and feed.bits > 4
    return TensorMap(
        Address(feed.payload.input, feed.first_byte),
        element_bytes=1,
        shape=(ceil_div(along * feed.bits, 8), across),
        byte_strides=(feed.line_stride,),
        box=(tile.panel_width, tile.box_lines),
        swizzle_bytes=tile.panel_width if swizzled else 0,
        l2_promotion_bytes=256 if reads_on else 128,
    )
