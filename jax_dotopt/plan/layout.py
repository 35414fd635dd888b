"""A tiling applied to a problem: its grid and shared memory, as far as all kernels agree."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd
from typing import Any, Self

from jax_dotopt.ir.groups import group_count
from jax_dotopt.ir.integers import ceil_div, power_of_two, round_up
from jax_dotopt.plan.feed import Feed
from jax_dotopt.plan.problem import QUAD_ROWS, Problem
from jax_dotopt.plan.readers import Reader, choose_reader
from jax_dotopt.plan.registers import registers_needed
from jax_dotopt.plan.sides import SHARED_SPAN, Grid
from jax_dotopt.plan.target import Target
from jax_dotopt.plan.tiles import BRICK, GridTile, PayloadTile, Swizzle
from jax_dotopt.plan.tiling import WARPGROUP_ROWS, Reorder, Tiling
from jax_dotopt.plan.workload import Workload, workloads

RESERVED_SHARED_BYTES = 1024  # by NVIDIA's driver, for each block
PAIR_TABLE_BYTES = 256 * 32 * 4  # every two codes, for each lane
SINGLE_TABLE_BYTES = 16 * 4
MOST_BRICKS_IN_FLIGHT = 16
TRADED_COLUMNS = 16
QUAD_BYTES = 16  # of sums
STARTING_TILES = 0.5  # what a block takes to start, as a share of a tile's time


@dataclass(frozen=True)
class Tile:
    """One operand's part of a stage, and of a buffer of side values."""

    feed: Feed
    extent: int
    payloads: tuple[PayloadTile, ...]
    of_rows: GridTile
    of_depths: GridTile

    @cached_property
    def payload_bytes(self) -> int:
        return sum(payload.bytes for payload in self.payloads)

    @property
    def ring_row_bytes(self) -> int:
        """Gathered values are in a table of their own."""
        return 0 if self.feed.sides.gather else self.of_rows.bytes

    @property
    def side_bytes(self) -> int:
        return self.ring_row_bytes + self.of_depths.bytes


@dataclass(frozen=True)
class Layout(ABC):
    problem: Problem
    tiling: Tiling
    target: Target

    def with_tiling(self, **changes: Any) -> Self:
        return replace(self, tiling=replace(self.tiling, **changes))

    @property
    def prepares_right(self) -> bool:
        return self.problem.right_in_place is None or self.tiling.reorder is Reorder.BY_COPY

    @property
    def prepared_bytes(self) -> int:
        copy = self.problem.right_prepared
        size = self.problem.batches * copy.extent * copy.depth * copy.bits // 8
        return size if self.prepares_right else 0

    @property
    def _right_feed(self) -> Feed:
        in_place = None if self.prepares_right else self.problem.right_in_place
        return in_place or self.problem.right_prepared

    @cached_property
    def left(self) -> Tile:
        tiling = self.tiling
        return self._tile(self.problem.left, tiling.rows, tiling.depth, tiling.sharers)

    @cached_property
    def right(self) -> Tile:
        feed = self._right_feed
        depth = self.tiling.depth * self.problem.left.stretch * feed.factor.terms
        tile = self._tile(feed, self.tiling.columns, depth, 1)
        if self.problem.has_ragged_columns:
            return replace(tile, of_rows=replace(tile.of_rows, is_ragged=True))
        return tile

    def _tile(self, feed: Feed, extent: int, payload_depth: int, sharers: int) -> Tile:
        sides, depth = feed.sides, self.tiling.depth
        if sides.gather:  # with an entry for the groups past each end
            entries = sides.gather.groups + 2
            of_rows = GridTile(
                sides.of_rows, extent, 1, round_up(entries, BRICK), entries, 1, is_gathered=True
            )
        else:
            starts_at_zero = self.tiling.split == 1 and not self.problem.has_ragged_depth
            starts = self.side_depth if starts_at_zero else depth
            of_rows = _grid_tile(sides.of_rows, extent, depth, self.side_depth, starts)
        if sides.of_rows.facing == self.problem.left.operand.free:
            of_rows = replace(of_rows, copies=ceil_div(self.tiling.rows, WARPGROUP_ROWS))
        of_depths = _grid_tile(sides.of_depths, self.side_depth, extent, extent, extent)
        payloads = [PayloadTile(each, extent, payload_depth, sharers) for each in feed.streamed]
        return Tile(feed, extent, tuple(payloads), of_rows, of_depths)

    def reader(self, tile: Tile, part: PayloadTile) -> Reader:
        reorders = tile is self.left and self.tiling.reorders
        return choose_reader(part.payload, tile.feed, self.target, reorders=reorders)

    @abstractmethod
    def swizzle(self, tile: Tile, part: PayloadTile) -> Swizzle: ...

    @property
    def has_quads_of_columns(self) -> bool:
        """Whether a lane gets the sums of four adjacent columns, to store them as a vector."""
        problem = self.problem
        can_trade = self.tiling.columns % TRADED_COLUMNS == 0 and not problem.has_ragged_columns
        return can_trade and problem.quad_axis == problem.right.free and not problem.converts_right

    @property
    def stores_quads(self) -> bool:
        return self.has_quads_of_columns or self.problem.quad_axis == self.problem.left.operand.free

    @property
    def narrow_columns(self) -> int:
        """Of a second main loop, for a group that has few columns in a tile; or 0."""
        return 0

    @property
    def depth_alignment(self) -> int:
        """Of where a group's first stage starts. Any depth will do if it only picks whole lines."""
        sides = self.problem.left.sides
        payloads = (*self.problem.left.payloads, *self._right_feed.payloads)
        are_lines = all(
            p.is_plain_across_rows and not p.across.between_runs.terms for p in payloads
        )
        varies = sides.depth_span or sides.of_depths.words or self.problem.block
        return 1 if are_lines and not varies else self.tiling.depth

    @property
    def block_depth(self) -> int:
        """Of the sums that a block's term is applied to, or 0."""
        block = self.problem.block
        if block and self.problem.block_is_proportional:
            return gcd(block.depth, self.tiling.slice_depth)
        return block.depth if block else 0

    @property
    def ordered_span(self) -> int:
        """Gathered side values are read once for this much depth, if their groups allow it."""
        return gcd(self.problem.left.sides.depth_span, self.tiling.slice_depth)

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
        """What a buffer of side values covers."""
        tiling, depth = self.tiling, self.tiling.depth
        left, right = self.problem.left.sides, self._right_feed.sides
        limits = [
            gcd(sides.of_rows.span, depth)
            * tiling.side_words
            // power_of_two(len(sides.of_rows.words))
            for sides in (left, right)
            if sides.of_rows.span and not sides.gather
        ]
        if left.of_depths.words:
            span = gcd(left.of_depths.span, tiling.rows)
            limits.append(span * tiling.side_words // power_of_two(len(left.of_depths.words)))
        return max(min([depth * power_of_two(self.block_steps), *limits]), depth)

    @property
    @abstractmethod
    def side_buffers(self) -> int: ...

    @property
    def row_tiles(self) -> int:
        return ceil_div(self.problem.left.extent, self.tiling.rows)

    @cached_property
    def workloads(self) -> list[Workload]:
        return workloads(self.problem, self._right_feed, self.tiling, self.narrow_columns)

    @property
    def column_tiles(self) -> int:
        """For a typical matrix. Tiles that share their left operand count as one."""
        typical = self.workloads[0]
        return round(typical.tiles / (typical.matrices * self.row_tiles))

    @cached_property
    def tiles(self) -> int:
        """The most that there can be."""
        problem, width = self.problem, self.tiling.columns * self.tiling.sharers
        used = min(group_count(problem.groups), problem.ragged_extent)
        column_tiles = used * ceil_div(problem.columns, width)
        if problem.has_ragged_columns:
            column_tiles = used + (problem.columns - used) // width
        return problem.batches * self.row_tiles * column_tiles

    @property
    def steps(self) -> int:
        return ceil_div(self.problem.left.depth, self.tiling.depth)

    @property
    @abstractmethod
    def resident_clusters(self) -> int:
        """How many tiles are worked on at once."""

    @property
    def stays_resident(self) -> bool:
        """Whether a block takes tile after tile. Ragged dots have many, so depth groups do too."""
        return self.tiling.parts == 1 or (self.tiling.split == 1 and bool(self.problem.groups))

    @cached_property
    def clusters(self) -> int:
        if not self.stays_resident:
            return self.tiles
        teams, resident = self.problem.batches, self.resident_clusters
        if teams == 1 or not self.problem.groups:
            return min(self.tiles, resident)

        def duration(clusters: int) -> float:
            tiles_each = ceil_div(self.workloads[0].tiles, clusters)
            return ceil_div(clusters, resident) * (tiles_each + STARTING_TILES)

        # A cluster reads one list of sizes, so each batch has as many.
        return min(range(min(self.tiles, teams * resident), 0, -teams), key=duration)

    def waves_of(self, workload: Workload) -> int:
        if not self.stays_resident:
            return ceil_div(workload.tiles, self.resident_clusters)
        grids = ceil_div(self.clusters, self.resident_clusters)
        return grids * ceil_div(workload.tiles, self.clusters)

    @property
    def waves(self) -> int:
        """In a typical run."""
        return self.waves_of(self.workloads[0])

    # Shared memory holds: the stages (left payloads, right payload), the table of codes, the
    # gathered side values, the buffers of side values (left, right), control words, and the table
    # of groups. Each kernel has its own place for partial sums.

    @cached_property
    def stage_bytes(self) -> int:
        return self.left.payload_bytes + self.right.payload_bytes

    @property
    @abstractmethod
    def table_offset(self) -> int: ...

    @property
    def gathered_offset(self) -> int:
        table = self.problem.left.table
        size = 0 if table is None else PAIR_TABLE_BYTES if table.pair_dtype else SINGLE_TABLE_BYTES
        return self.table_offset + size

    @property
    def side_ring_offset(self) -> int:
        return self.gathered_offset + self.left.of_rows.bytes - self.left.ring_row_bytes

    @cached_property
    def side_buffer_bytes(self) -> int:
        return self.left.side_bytes + self.right.side_bytes

    @cached_property
    def _ring_end(self) -> int:
        return self.side_ring_offset + self.side_buffers * self.side_buffer_bytes

    @property
    def partial_sum_quads(self) -> int:
        """In one part of a tile."""
        return min(self.tiling.columns, self.problem.columns) * self.tiling.rows // QUAD_ROWS

    @property
    @abstractmethod
    def partial_sums_offset(self) -> int: ...

    @property
    @abstractmethod
    def control_offset(self) -> int: ...

    @property
    @abstractmethod
    def _control_bytes(self) -> int: ...

    @property
    def groups_offset(self) -> int:
        return self.control_offset + self._control_bytes

    @property
    def _groups_bytes(self) -> int:
        return 8 * (self.problem.groups.count + 1) if self.problem.groups else 0

    def _shared_for_each(self, blocks_per_core: int) -> int:
        reserved = 0 if self.target.is_amd else RESERVED_SHARED_BYTES
        return (self.target.shared_bytes + reserved) // blocks_per_core - reserved

    @property
    def _shared_limit(self) -> int:
        return self._shared_for_each(self.tiling.blocks_per_core)

    @property
    def shared_bytes(self) -> int:
        """Enough to keep one more block off the core, where it would leave another core idle."""
        crowds_out = self._shared_for_each(self.tiling.blocks_per_core + 1) + 1
        return max(self.groups_offset + self._groups_bytes, crowds_out)

    @property
    def split_scratch_bytes(self) -> int:
        """For the partial sums of blocks, if they meet in global memory."""
        return 0

    @property
    @abstractmethod
    def threads(self) -> int: ...

    @cached_property
    def _registers_needed(self) -> int:
        return registers_needed(self.problem, self.tiling)

    @abstractmethod
    def _side_registers(self, *, is_gathered: bool) -> int:
        """That a thread has for loading side values, beside their addresses."""

    def bricks_in_flight(self, tile: GridTile) -> int:
        spare = self._side_registers(is_gathered=tile.is_gathered)
        in_flight = min(max(spare // max(tile.brick_registers, 1), 1), MOST_BRICKS_IN_FLIGHT)
        return 1 << in_flight.bit_length() - 1

    @property
    def fits(self) -> bool:
        problem, tiling = self.problem, self.tiling
        if self.block_depth and tiling.slice_depth % self.block_depth:
            return False
        return (
            (problem.can_reorder or not tiling.reorders)
            and (problem.can_reorder_in_tile or not tiling.reorders_in_tile)
            and (not problem.left.sides.of_rows.facing or SHARED_SPAN % tiling.columns == 0)
            and tiling.split <= (1 if problem.has_ragged_depth else self.steps)
            and all(tile.fits for tile in (*self.left.payloads, *self.right.payloads))
            and self.shared_bytes <= self._shared_limit
        )


def _grid_tile(grid: Grid, positions: int, stage: int, buffer: int, starts: int) -> GridTile:
    """`stage` and `buffer` are how far each reaches across the grid."""
    span = gcd(grid.span, stage)
    spans = buffer // span if grid.span else 1
    return GridTile(grid, positions, span, spans, grid.across.size, starts)
