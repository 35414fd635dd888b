"""A tiling applied to a problem: its grid, shared memory and registers."""

from dataclasses import dataclass
from functools import cached_property
from math import gcd

from jax_dotopt.ir.expr import loads
from jax_dotopt.ir.integers import ceil_div, power_of_two
from jax_dotopt.plan.feed import MMA_DEPTH, Feed
from jax_dotopt.plan.problem import CHUNK_DEPTH, Problem
from jax_dotopt.plan.target import Target
from jax_dotopt.plan.tiling import MAX_REGISTERS, Tiling

WIDEST_SWIZZLE = 128
MAX_BOX_LINES = 256
RESERVED_SHARED_BYTES = 1024  # by the driver, for each block
PRODUCER_REGISTERS = 56
SIDE_REGISTERS = 8  # a quad of values, and their converted forms
HEADROOM_REGISTERS = 28  # with fewer to spare, the consumers take some from the producer
SIDE_WORDS = 8  # for each row of a buffer of side values


@dataclass(frozen=True)
class Tile:
    """One operand's part of a stage, and of a buffer of side values."""

    feed: Feed
    extent: int
    depth: int
    side_depth: int  # what a buffer of side values covers

    @property
    def lines(self) -> int:
        return self.extent if self.feed.depth_contiguous else self.depth

    @property
    def is_16_bit_along_depth(self) -> bool:
        return self.feed.depth_contiguous and self.feed.bits == 16

    @property
    def payload_bytes(self) -> int:
        return self.extent * self.depth * self.feed.bits // 8

    @property
    def panel_width(self) -> int:
        return min(self.payload_bytes // self.lines, WIDEST_SWIZZLE)

    @property
    def loaded_lines(self) -> int:
        return min(self.lines, self.feed.extent) if self.feed.depth_contiguous else self.lines

    @property
    def box_lines(self) -> int:
        return min(self.loaded_lines, MAX_BOX_LINES)

    @property
    def side_span(self) -> int:
        return gcd(self.feed.side_span, self.depth)

    @property
    def side_spans(self) -> int:
        return self.side_depth // self.side_span if self.feed.side_span else 1

    @property
    def side_span_bytes(self) -> int:
        padding = 16  # puts the spans of one row in different banks
        return 4 * len(self.feed.sides) * self.extent + padding if self.feed.sides else 0

    @property
    def side_bytes(self) -> int:
        return self.side_spans * self.side_span_bytes


@dataclass(frozen=True)
class Layout:
    problem: Problem
    tiling: Tiling
    target: Target

    @cached_property
    def left(self) -> Tile:
        return Tile(self.problem.left, self.tiling.rows, self.tiling.depth, self.side_depth)

    @cached_property
    def right(self) -> Tile:
        return Tile(self.problem.right, self.tiling.columns, self.tiling.depth, self.side_depth)

    @property
    def block_steps(self) -> int:
        """The most stages that one block takes for one tile."""
        return ceil_div(self.steps, self.tiling.split)

    @property
    def total_steps(self) -> int:
        """The most stages that one block takes in all."""
        return self.block_steps * ceil_div(self.tiles, self.clusters)

    @cached_property
    def side_depth(self) -> int:
        depth, feeds = self.tiling.depth, (self.problem.left, self.problem.right)
        everything = depth * power_of_two(self.block_steps)
        limits = [
            max(gcd(feed.side_span, depth) * SIDE_WORDS // power_of_two(len(feed.sides)), depth)
            for feed in feeds
            if feed.side_span
        ]
        return min([everything, *limits])

    @property
    def side_buffers(self) -> int:
        if not (self.problem.left.sides or self.problem.right.sides):
            return 0
        filled_once = self.side_depth >= self.block_steps * self.tiling.depth
        return 1 if filled_once and self.clusters == self.tiles else 2

    @property
    def row_tiles(self) -> int:
        return ceil_div(self.problem.left.extent, self.tiling.rows)

    @property
    def column_tiles(self) -> int:
        return ceil_div(self.problem.right.extent, self.tiling.columns)

    @property
    def tiles(self) -> int:
        return self.row_tiles * self.column_tiles

    @property
    def steps(self) -> int:
        return ceil_div(self.problem.left.depth, self.tiling.depth)

    @property
    def clusters(self) -> int:
        """A block with no partial sums to exchange stays resident, and takes tile after tile."""
        if self.tiling.parts > 1:
            return self.tiles
        return min(self.tiles, self.target.cores * self.tiling.blocks_per_core)

    @property
    def waves(self) -> int:
        resident = self.target.resident_clusters[self.tiling.split - 1]
        # Further blocks of a core also use the cores that whole clusters leave over.
        resident += (self.tiling.blocks_per_core - 1) * self.target.cores // self.tiling.split
        return ceil_div(self.tiles, resident)

    # Shared memory holds: the stages (left payload, right payload), the converted right operand,
    # the buffers of side values (left, right), partial sums, and control words.

    @cached_property
    def stage_bytes(self) -> int:
        return self.left.payload_bytes + self.right.payload_bytes

    @property
    def converted_offset(self) -> int:
        return self.tiling.stages * self.stage_bytes

    @property
    def side_ring_offset(self) -> int:
        converted = 2 * self.tiling.columns * self.tiling.depth * self.problem.right.has_prologue
        return self.converted_offset + converted

    @property
    def side_buffer_bytes(self) -> int:
        return self.left.side_bytes + self.right.side_bytes

    @cached_property
    def _ring_end(self) -> int:
        return self.side_ring_offset + self.side_buffers * self.side_buffer_bytes

    @property
    def _partial_sums_bytes(self) -> int:
        if self.tiling.parts == 1:
            return 0
        quads = min(self.tiling.columns, self.problem.right.extent) * self.tiling.rows // 4
        return 16 * self.tiling.parts * ceil_div(quads, self.tiling.split)

    @property
    def _control_bytes(self) -> int:
        """As `Control` and `Ring` lay them out in pipeline.cuh."""
        return 8 * (2 + 3 * (self.tiling.stages + self.side_buffers))

    def _shared_for_each(self, blocks_per_core: int) -> int:
        core_bytes = self.target.shared_bytes + RESERVED_SHARED_BYTES
        return core_bytes // blocks_per_core - RESERVED_SHARED_BYTES

    @property
    def _shared_limit(self) -> int:
        return self._shared_for_each(self.tiling.blocks_per_core)

    @property
    def partial_sums_reuse_ring(self) -> bool:
        """Reuse costs a barrier across the cluster, so it is for when there is no room."""
        apart = self._ring_end + self._partial_sums_bytes + self._control_bytes
        return apart > self._shared_limit

    @property
    def partial_sums_offset(self) -> int:
        return 0 if self.partial_sums_reuse_ring else self._ring_end

    @property
    def control_offset(self) -> int:
        return max(self._ring_end, self.partial_sums_offset + self._partial_sums_bytes)

    @property
    def shared_bytes(self) -> int:
        """Enough to keep one more block off the core, where it would leave another core idle."""
        crowds_out = self._shared_for_each(self.tiling.blocks_per_core + 1) + 1
        return max(self.control_offset + self._control_bytes, crowds_out)

    @property
    def _registers_needed(self) -> int:
        left = self.problem.left
        # A block has sums of its own, and its term needs about as many temporaries.
        accumulators = self.tiling.columns * (3 if self.problem.block else 1)
        stored_codes = 16 if left.depth_contiguous and not self.tiling.reorders else left.bits
        fragments, addresses = 24, 16
        return (
            accumulators + fragments + stored_codes + SIDE_REGISTERS * len(left.sides) + addresses
        )

    @property
    def registers(self) -> tuple[int, int]:
        """For a thread of the producer, and for one of a consumer."""
        tiling, even = self.tiling, self.tiling.launch_registers
        if self._registers_needed + HEADROOM_REGISTERS <= even or even <= PRODUCER_REGISTERS:
            return even, even
        spare = (even - PRODUCER_REGISTERS) // tiling.consumer_warpgroups // 8 * 8
        return (PRODUCER_REGISTERS, min(even + spare, MAX_REGISTERS)) if spare else (even, even)

    @property
    def side_rows_in_flight(self) -> int:
        """For each thread of the producer, whose registers must also hold the addresses."""
        feeds = (self.problem.left, self.problem.right)
        words = max(sum(len(loads(side)) for side in feed.sides) for feed in feeds) or 1
        whole_tiles = self.problem.left.extent % self.tiling.rows == 0
        in_flight = 32 if whole_tiles or self.registers[0] > PRODUCER_REGISTERS else 16
        return max(in_flight // power_of_two(words), 1)

    @property
    def fits(self) -> bool:
        tiling, block = self.tiling, self.problem.block
        whole_blocks = block is None or (
            block.depth % MMA_DEPTH == 0 and tiling.slice_depth % block.depth == 0
        )
        return (
            whole_blocks
            and (self.problem.can_reorder or not tiling.reorders)
            and tiling.slice_depth % (2 * CHUNK_DEPTH) == 0
            and tiling.split <= min(self.steps, len(self.target.resident_clusters))
            and (tiling.stages > 1 or tiling.drains or self.total_steps == 1)
            and (tiling.drains or not self.problem.right.has_prologue)
            and self.shared_bytes <= self._shared_limit
            and self._registers_needed <= self.registers[1]
        )
