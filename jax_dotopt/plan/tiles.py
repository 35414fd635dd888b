"""One operand's part of the shared memory: its payloads in a stage, and its side values."""

from dataclasses import dataclass
from functools import cached_property
from math import gcd
from typing import NamedTuple

from jax_dotopt.ir.expr import Load
from jax_dotopt.ir.index import Axis
from jax_dotopt.ir.integers import ceil_div, round_up
from jax_dotopt.plan.payload import Payload
from jax_dotopt.plan.sides import Grid
from jax_dotopt.plan.vectors import FOUR, loads_of_four

WIDEST_SWIZZLE = 128
SWIZZLE_PERIOD = 1024
MAX_BOX_LINES = 256
ALL_BANKS_BYTES = 128
SPAN_PADDING = 16  # puts the spans of one position in different banks
GATHERED_PADDING = 32  # what two quads read, so that groups share all of their banks or none
BRICK = FOUR  # side values that a thread loads together


class Swizzle(NamedTuple):
    """An offset in a tile is flipped by the bits of `offset >> shift & mask`."""

    shift: int = 0
    mask: int = 0


@dataclass(frozen=True)
class PayloadTile:
    payload: Payload
    extent: int
    depth: int
    sharers: int = 1  # blocks that each load a part of it for all

    @property
    def _rows(self) -> int:
        return self.extent // self.payload.rows_served

    @property
    def _words(self) -> tuple[int, int]:
        """Along a line, and across."""
        packing = self.payload.packing
        extent = self._rows // (1 if packing.along_depth else packing.count)
        depth = self.depth // (packing.count if packing.along_depth else 1)
        return (depth, extent) if self.payload.depth_contiguous else (extent, depth)

    @property
    def lines(self) -> int:
        return self._words[1]

    @property
    def line_bytes(self) -> int:
        return self._words[0] * self.payload.word_bits // 8

    @property
    def bytes(self) -> int:
        return round_up(self.lines * self.line_bytes, SWIZZLE_PERIOD)

    @property
    def panel_width(self) -> int:
        run = self.payload.line_bytes if self.payload.along.between_runs.terms else 0
        return gcd(self.line_bytes, run, WIDEST_SWIZZLE)

    @property
    def tma_swizzle(self) -> Swizzle:
        """Eight lines put the same 16 bytes in different banks, as wgmma and ldmatrix need."""
        return Swizzle(3, self.panel_width - 16)

    @property
    def loaded_lines(self) -> int:
        across = self.payload.across
        is_plain = (
            self.payload.depth_contiguous and not across.start and across.run == across.words.size
        )
        return min(self.lines, across.run) if is_plain else self.lines

    @property
    def box_lines(self) -> int:
        across, panels = self.payload.across, self.line_bytes // self.panel_width
        lines = gcd(self.loaded_lines, across.run if across.between_runs.terms else 0)
        takes_turns = panels < self.sharers and lines == self.lines and lines % 16 == 0
        return min(lines // self.sharers if takes_turns else lines, MAX_BOX_LINES)

    @property
    def fits(self) -> bool:
        packing = self.payload.packing
        packed = self.depth if packing.along_depth else self._rows
        has_whole_swizzles = self.line_bytes == self.panel_width or self.lines % 8 == 0
        is_whole = packed % (packing.count * packing.step) == 0
        return is_whole and self.panel_width >= 16 and has_whole_swizzles


@dataclass(frozen=True)
class GridTile:
    """`positions` along a grid, by `spans` of `span` across it."""

    grid: Grid
    positions: int
    span: int
    spans: int
    across: int  # the extent of the whole grid
    starts: int  # every fill starts on a multiple of this, across
    copies: int = 1  # one for each warpgroup's rows, if the values depend on them
    is_gathered: bool = False
    is_ragged: bool = False  # a fill can start at any position

    @property
    def span_bytes(self) -> int:
        padding = GATHERED_PADDING if self.is_gathered else SPAN_PADDING
        return 4 * len(self.grid.words) * self.positions + padding if self.grid.words else 0

    @property
    def brick_padding(self) -> int:
        """After each brick of spans, so that those which a warp stores together share no bank."""
        if self.is_gathered or not self._has_bricks_of_spans:
            return 0
        apart = max(ALL_BANKS_BYTES * BRICK // self.spans, SPAN_PADDING)
        return (apart - BRICK * self.span_bytes) % ALL_BANKS_BYTES

    @property
    def bytes(self) -> int:
        return self.copies * (
            self.spans * self.span_bytes + self.spans // BRICK * self.brick_padding
        )

    @property
    def _has_bricks_of_spans(self) -> bool:
        return self.grid.spans_contiguous and self.spans % BRICK == 0

    @property
    def brick_step(self) -> tuple[Axis, int]:
        """The axis along which a brick's values lie, and how far apart."""
        return (self.grid.across, self.span) if self._has_bricks_of_spans else (self.grid.along, 1)

    @property
    def has_whole_bricks(self) -> bool:
        if self._has_bricks_of_spans:
            return gcd(self.across, self.starts) % (BRICK * self.span) == 0
        return self.grid.along.size % BRICK == 0 and not self.is_ragged

    @cached_property
    def vector_loads(self) -> list[Load]:
        return loads_of_four(self.grid.loads, *self.brick_step) if self.has_whole_bricks else []

    @property
    def brick_registers(self) -> int:
        """That a brick's loads fill."""
        axis, _ = self.brick_step
        return sum(
            ceil_div(BRICK * load.dtype.bits, 32) + 1
            if load in self.vector_loads
            else BRICK * (1 if self.has_whole_bricks else 2)
            if load.span(axis)
            else 1
            for load in self.grid.loads
        )
