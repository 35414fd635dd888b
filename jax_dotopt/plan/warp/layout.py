"""What a layout adds for the warp-level kernel, whose threads all copy and all multiply."""

from dataclasses import dataclass
from functools import cached_property

from jax_dotopt.ir.integers import ceil_div, round_up
from jax_dotopt.plan.layout import QUAD_BYTES, Layout, Tile
from jax_dotopt.plan.problem import CHUNK_DEPTH
from jax_dotopt.plan.tiles import SWIZZLE_PERIOD, WIDEST_SWIZZLE, PayloadTile, Swizzle
from jax_dotopt.plan.warp.swizzle import amd_swizzle, nvidia_swizzle

PIECE_BYTES = 16  # that a thread copies at a time
MAX_THREADS = 512
MAX_REGISTERS = 248
LANE_REGISTERS = 2048  # of a core, for each lane of a warp's width
COPY_REGISTERS = 6  # for each payload's addresses
RIGHT_REGISTERS = 24  # its words, some of them loaded ahead
NVIDIA_MASK_REGISTERS, AMD_MASK_REGISTERS = 40, 24  # for the ends of a group along the depth
MOST_SIDE_REGISTERS = 32


@dataclass(frozen=True)
class WarpLayout(Layout):
    forced_swap: bool | None = None  # of the MFMA's operands

    @property
    def prepares_right(self) -> bool:
        if (in_place := self.problem.right_in_place) is None:
            return True
        payload = in_place.payloads[0]
        has_short_runs = payload.depth_contiguous and bool(payload.along.between_runs.terms)
        return has_short_runs or super().prepares_right

    @property
    def swaps_mfma_operands(self) -> bool:
        """That transposes its result, so that a lane holds adjacent columns and not rows."""
        problem = self.problem
        # Only the first operand can be sparse. Only a lane of the second knows its sums' scales.
        if not self.target.is_amd or problem.left.positions:
            return False
        if problem.block:
            return True
        return super().has_quads_of_columns if self.forced_swap is None else self.forced_swap

    @property
    def has_quads_of_columns(self) -> bool:
        return super().has_quads_of_columns and (self.swaps_mfma_operands or not self.target.is_amd)

    def swizzle(self, tile: Tile, part: PayloadTile) -> Swizzle:
        return (amd_swizzle if self.target.is_amd else nvidia_swizzle)(self, tile, part)

    @property
    def side_buffers(self) -> int:
        return 1 if self.side_buffer_bytes else 0

    @property
    def resident_clusters(self) -> int:
        return max(self.target.cores * self.tiling.blocks_per_core // self.tiling.split, 1)

    @property
    def partial_sums_offset(self) -> int:
        """They take the place of the stages."""
        return 0

    @cached_property
    def table_offset(self) -> int:
        groups = self.tiling.depth_groups
        partial_sums = QUAD_BYTES * groups * self.partial_sum_quads if groups > 1 else 0
        return max(self.tiling.stages * self.stage_bytes, round_up(partial_sums, SWIZZLE_PERIOD))

    @property
    def control_offset(self) -> int:
        return self._ring_end

    @property
    def _control_bytes(self) -> int:
        """For the vote on whether gathered groups are in order."""
        return 8 * bool(self.problem.left.sides.gather)

    @property
    def split_scratch_bytes(self) -> int:
        split = self.tiling.split
        return QUAD_BYTES * self.tiles * split * self.partial_sum_quads if split > 1 else 0

    @property
    def threads(self) -> int:
        """A warp has as many rows as lanes."""
        return self.tiling.rows * self.tiling.depth_groups

    @property
    def _spare_registers(self) -> int:
        payloads = (*self.left.payloads, *self.right.payloads)
        needed = self._registers_needed + RIGHT_REGISTERS + COPY_REGISTERS * len(payloads)
        if self.problem.has_ragged_depth:
            needed += AMD_MASK_REGISTERS if self.target.is_amd else NVIDIA_MASK_REGISTERS
        if 0 < self.block_depth < self.tiling.slice_depth:  # the next block starts early
            needed += self.tiling.columns
        if self.target.is_amd:  # a stage waits in registers
            needed += 4 * sum(ceil_div(each.bytes, PIECE_BYTES * self.threads) for each in payloads)
        warps = self.threads * self.tiling.blocks_per_core // self.target.warp_lanes
        return min(LANE_REGISTERS // round_up(warps, 4) // 8 * 8, MAX_REGISTERS) - needed

    def _side_registers(self, *, is_gathered: bool) -> int:
        return min(self._spare_registers + RIGHT_REGISTERS, MOST_SIDE_REGISTERS * (1 + is_gathered))

    @property
    def fits(self) -> bool:
        problem, tiling, lanes = self.problem, self.tiling, self.target.warp_lanes
        right = self.right.payloads[0]
        return (
            not (tiling.by_halves or tiling.sharers > 1 or problem.converts_right)
            and tiling.rows % lanes == 0
            and tiling.columns % (lanes // 4) == 0
            and self.threads <= MAX_THREADS
            and tiling.slice_depth % (2 * CHUNK_DEPTH) == 0
            and (tiling.stages <= 2 if self.target.is_amd else tiling.stages >= 2)
            and (tiling.split == 1 or not problem.groups)
            and (self.swaps_mfma_operands or not (self.target.is_amd and problem.block))
            # The steps between a lane's loads have to stay within the swizzle's period.
            and (right.panel_width == WIDEST_SWIZZLE or not right.payload.depth_contiguous)
            and not (tiling.reorders_in_tile and self.prepares_right)
            and super().fits
            and self._spare_registers >= 0
        )
