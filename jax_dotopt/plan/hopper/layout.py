"""What a layout adds for the Hopper kernel: clusters, rings with barriers, and its registers."""

from dataclasses import dataclass
from functools import cached_property

from jax_dotopt.ir.integers import ceil_div, round_up
from jax_dotopt.plan.layout import QUAD_BYTES, Layout, Tile
from jax_dotopt.plan.problem import CHUNK_DEPTH
from jax_dotopt.plan.tiles import PayloadTile, Swizzle
from jax_dotopt.plan.tiling import WARPGROUP_ROWS

WARPGROUP_LANES = 128
CORE_REGISTERS = 65536
MAX_REGISTERS = 232
PRODUCER_REGISTERS = 56
LEAN_PRODUCER_REGISTERS = 40
HEADROOM_REGISTERS = 28  # with fewer to spare, the consumers take some from the producer
WIDE_COLUMNS = 64  # below this the prologue, and not the instruction, sets the pace
HALF_PASS_DEPTH = 128  # the most whose 8-bit fragments fit in registers beside one half's sums


@dataclass(frozen=True)
class HopperLayout(Layout):
    def swizzle(self, _tile: Tile, part: PayloadTile) -> Swizzle:
        return part.tma_swizzle

    @property
    def has_quads_of_columns(self) -> bool:
        return self.tiling.parts == 1 and super().has_quads_of_columns

    @property
    def narrow_columns(self) -> int:
        problem, columns = self.problem, self.tiling.columns
        is_simple = not (problem.block or problem.left.sides.gather)
        has_one = problem.has_ragged_columns and is_simple and columns >= WIDE_COLUMNS
        return round_up(columns // 4, 16) if has_one else 0

    @property
    def side_buffers(self) -> int:
        if not self.side_buffer_bytes:
            return 0
        filled_once = self.side_depth >= self.block_steps * self.tiling.depth
        return 1 if filled_once and self.clusters == self.tiles else 2

    @cached_property
    def resident_clusters(self) -> int:
        blocks = self.tiling.cluster_blocks
        # Further blocks of a core also use the cores that whole clusters leave over.
        further = (self.tiling.blocks_per_core - 1) * self.target.cores // blocks
        return self.target.resident_clusters[blocks - 1] + further

    @property
    def converted_offset(self) -> int:
        return self.tiling.stages * self.stage_bytes

    @property
    def table_offset(self) -> int:
        converted = 2 * self.tiling.columns * self.tiling.depth * self.problem.converts_right
        return self.converted_offset + converted

    @property
    def _partial_sums_bytes(self) -> int:
        if self.tiling.parts == 1:
            return 0
        return QUAD_BYTES * self.tiling.parts * ceil_div(self.partial_sum_quads, self.tiling.split)

    @property
    def _control_bytes(self) -> int:
        """As `Control` and `Ring` lay them out in pipeline.cuh."""
        return 8 * (2 + 3 * (self.tiling.stages + self.side_buffers))

    @property
    def partial_sums_reuse_ring(self) -> bool:
        """Reuse costs a barrier across the cluster, so it is for when there is no room."""
        apart = self._ring_end + self._partial_sums_bytes + self._control_bytes + self._groups_bytes
        return not self.stays_resident and apart > self._shared_limit

    @property
    def partial_sums_offset(self) -> int:
        return 0 if self.partial_sums_reuse_ring else self._ring_end

    @property
    def control_offset(self) -> int:
        return max(self._ring_end, self.partial_sums_offset + self._partial_sums_bytes)

    @property
    def consumer_warpgroups(self) -> int:
        return self.tiling.rows // WARPGROUP_ROWS * self.tiling.depth_groups

    @property
    def threads(self) -> int:
        return (1 + self.consumer_warpgroups) * WARPGROUP_LANES

    @property
    def launch_registers(self) -> int:
        even = CORE_REGISTERS // (self.threads * self.tiling.blocks_per_core)
        return min(even // 8 * 8, MAX_REGISTERS)

    @property
    def registers(self) -> tuple[int, int]:
        """For a thread of the producer, and for one of a consumer."""
        even = self.launch_registers
        producer = LEAN_PRODUCER_REGISTERS if self.tiling.by_halves else PRODUCER_REGISTERS
        has_enough = self._registers_needed + HEADROOM_REGISTERS <= even
        if has_enough or not producer < even < MAX_REGISTERS:
            return even, even
        spare = (even - producer) // self.consumer_warpgroups // 8 * 8
        return (producer, min(even + spare, MAX_REGISTERS)) if spare else (even, even)

    def _side_registers(self, *, is_gathered: bool) -> int:
        producer, consumer = self.registers
        return consumer // 2 if is_gathered else producer - 24

    @property
    def fits(self) -> bool:
        problem, tiling = self.problem, self.tiling
        if tiling.cluster_blocks > len(self.target.resident_clusters) or not self.resident_clusters:
            return False
        return (
            tiling.rows % WARPGROUP_ROWS == 0
            and super().fits
            and (not tiling.by_halves or problem.block_is_proportional)
            and (not tiling.by_halves or tiling.slice_depth <= HALF_PASS_DEPTH)
            and (tiling.sharers == 1 or tiling.parts == 1)
            # With only two groups of wgmmas to a stage, ptxas reuses registers still in flight.
            and tiling.slice_depth % (2 * CHUNK_DEPTH) == 0
            and (tiling.stages > 1 or tiling.drains or self.total_steps == 1)
            and (tiling.drains or not problem.converts_right)
            and self._registers_needed <= self.registers[1]
        )
