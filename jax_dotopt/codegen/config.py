"""The config structs that the dots of ffi/kernels, and prepare.cuh, are instantiated with."""

from itertools import accumulate

from jax_dotopt.codegen.functions import (
    grid_function,
    group_functions,
    payload_functions,
    prepared_value_function,
    prologue_functions,
    result_functions,
)
from jax_dotopt.codegen.syntax import constants, struct
from jax_dotopt.ir.dtypes import BF16, E4M3, E4M3FNUZ, E5M2, E5M2FNUZ, F16, I8, U8
from jax_dotopt.ir.expr import loads
from jax_dotopt.ir.index import Index
from jax_dotopt.ir.integers import ceil_div
from jax_dotopt.plan.hopper.layout import HopperLayout
from jax_dotopt.plan.layout import Layout, Tile
from jax_dotopt.plan.planner import Plan
from jax_dotopt.plan.registers import epilogue_batch
from jax_dotopt.plan.tiles import GridTile, PayloadTile, Swizzle
from jax_dotopt.plan.warp.layout import WarpLayout

_NUMBERS = {
    BF16: "kBf16", F16: "kF16", E4M3: "kE4M3", E5M2: "kE5M2", E4M3FNUZ: "kE4M3Fnuz",
    E5M2FNUZ: "kE5M2Fnuz", I8: "kS8", U8: "kU8",
}  # fmt: skip


def dot_config(plan: Plan, first_block: int = 0) -> list[str]:
    """All of the members but the instruction, which only a GPU's compiler takes."""
    layout = plan.layout
    return [
        *struct("Left", _operand(plan, layout.left)),
        *struct("Right", _operand(plan, layout.right)),
        _order(layout),
        *constants(kFirstBlock=first_block),
        *_schedule(layout),
        *_own_constants(layout),
        *result_functions(layout),
        *group_functions(layout.problem),
    ]


def prepare_config(plan: Plan) -> list[str]:
    problem = plan.layout.problem
    right, factor = problem.right, problem.arithmetic.right
    first = next(iter(right.payloads or loads(right.expr)), None)
    is_across = first is not None and Index(first.index.terms[:1]).span(right.free) == 1
    members = constants(
        kBatches=problem.batches,
        kColumns=problem.columns,
        kDepth=right.depth.size,
        kPaddedDepth=problem.right_prepared.depth // factor.terms,
        kValues=factor.values,
        kTerms=factor.terms,
        kStretch=problem.left.stretch,
        kRun=plan.prepared_run,
        kReadsAlongDepth=not is_across,
    )
    return [*members, _order(plan.layout), *prepared_value_function(problem)]


def _order(layout: Layout) -> str:
    left = layout.problem.left
    word_codes = 32 // left.bits if layout.tiling.reorders else left.factor.values
    return f"using Order = WordOrder<{word_codes}, {left.factor.values}>;"


def _payloads(plan: Plan, tile: Tile) -> list[str]:
    layout, is_left = plan.layout, tile is plan.layout.left
    first_offset = 0 if is_left else layout.left.payload_bytes
    offsets = accumulate((part.bytes for part in tile.payloads), initial=first_offset)
    # Marking it for early eviction gains in one wave, and loses in several.
    is_read_once = (layout.column_tiles if is_left else layout.row_tiles) == 1 and layout.waves == 1
    lines = []
    for number, (part, offset) in enumerate(zip(tile.payloads, offsets, strict=False)):
        payload = part.payload
        swizzle = layout.swizzle(tile, part) if plan.swizzles_left or not is_left else Swizzle()
        members = constants(
            kNumber=number,
            kMap=number if is_left else len(layout.left.payloads) + number,
            kBits=payload.bits,
            kRowsServed=payload.rows_served,
            kDepthContiguous=payload.depth_contiguous,
            kPackedAlongDepth=payload.packing.along_depth,
            kPackCount=payload.packing.count,
            kPackStep=payload.packing.step,
            kTileOffset=offset,
            kLines=part.lines,
            kLineBytes=part.line_bytes,
            kPanelWidth=part.panel_width,
            kLoadedLines=part.loaded_lines,
            kSwizzleShift=swizzle.shift,
            kSwizzleMask=swizzle.mask,
        )
        reader = layout.reader(tile, part).value
        members += [f"static constexpr ReaderKind kReader = ReaderKind::{reader};"]
        if layout.target.is_hopper:
            members += constants(
                kBoxLines=part.box_lines, kSharers=part.sharers, kReadOnce=is_read_once
            )
        else:
            members += struct("Array", _array(layout, tile, part))
        lines += struct(
            f"Payload{number}", members + payload_functions(payload, layout.problem.batch)
        )
    names = ", ".join(f"Payload{number}" for number in range(len(tile.payloads)))
    return [*lines, f"using Payloads = List<{names}>;"]


def _array(layout: Layout, tile: Tile, part: PayloadTile) -> list[str]:
    payload, (line, matrix) = part.payload, part.payload.byte_strides
    feed, is_ragged = tile.feed, layout.problem.groups is not None
    stored = (payload.along.run * payload.word_bits // 8, payload.across.run)
    # Tiles that go evenly over a whole array need no checks.
    counts = ceil_div(feed.extent, tile.extent), layout.steps
    tiles = counts[::-1] if payload.depth_contiguous else counts
    is_cut = is_ragged and (tile is layout.right or layout.problem.has_ragged_depth)
    along, across = (
        bool(is_cut or course.start or size != count * each)
        for course, size, count, each in zip(
            (payload.along, payload.across),
            stored,
            tiles,
            (part.line_bytes, part.lines),
            strict=True,
        )
    )
    members = constants(
        kLineBytes=payload.line_bytes,
        kLines=payload.across.run,
        kMatrices=payload.matrices,
        kHasRuns=bool(payload.along.between_runs.terms or payload.across.between_runs.terms),
        kHasEdgeAlong=along,
        kHasEdgeAcross=across,
    )
    return [*members, f"static constexpr i64 kLineStride = {line}, kMatrixStride = {matrix};"]


def _grid(layout: Layout, tile: Tile, grid: GridTile, offset: int) -> list[str]:
    members = constants(
        kOffset=offset,
        kWords=len(grid.grid.words),
        kAlong=grid.grid.along.size,
        kAcross=grid.across,
        kPositions=grid.positions,
        kSpan=grid.span,
        kSpans=grid.spans,
        kBrickPadding=grid.brick_padding,
        kSpanBytes=grid.span_bytes,
        kCopies=grid.copies,
        kSpansContiguous=grid.grid.spans_contiguous,
        kWholeBricks=grid.has_whole_bricks,
        kBricksInFlight=layout.bricks_in_flight(grid),
    )
    return members + grid_function(tile.feed, grid, layout.problem.batch, tile.of_rows.span_bytes)


def _operand(plan: Plan, tile: Tile) -> list[str]:
    layout, feed = plan.layout, tile.feed
    is_left, gather = tile is layout.left, feed.sides.gather
    sides_offset = 0 if is_left else layout.left.side_bytes
    runs_prologue, first = is_left or feed.has_prologue, feed.payloads[0]
    has_rows_as_lines = runs_prologue and first.depth_contiguous and first.rows_served == 1
    members = constants(
        kExtent=feed.extent,
        kDepth=layout.problem.left.depth,
        kTileExtent=tile.extent,
        kTileDepth=layout.tiling.depth,
        kSliceDepth=layout.tiling.slice_depth,
        kValues=feed.factor.values,
        kTerms=feed.factor.terms,
        kHasPrologue=feed.has_prologue,
        kStretch=feed.stretch,
        kTwisted=has_rows_as_lines and not layout.target.is_amd,  # whose swizzle does that job
        kHasTable=feed.table is not None,
        kTableHasPairs=bool(feed.table and feed.table.pair_dtype),
        kTableOffset=layout.table_offset,
        kGathers=gather is not None,
        kOrderedSpan=layout.ordered_span,
        kIsRagged=layout.problem.has_ragged_columns and not is_left,
        kHasRaggedDepth=layout.problem.has_ragged_depth,
    )
    rows = _grid(layout, tile, tile.of_rows, layout.gathered_offset if gather else sides_offset)
    depths = _grid(layout, tile, tile.of_depths, sides_offset + tile.ring_row_bytes)
    return [
        *members,
        f"static constexpr Number kNumber = Number::{_NUMBERS[feed.factor.dtype]};",
        *_payloads(plan, tile),
        *(prologue_functions(feed, layout.problem.batch) if runs_prologue else []),
        *struct("RowSides", rows),
        *struct("DepthSides", depths),
    ]


def _schedule(layout: Layout) -> list[str]:
    problem, tiling = layout.problem, layout.tiling
    return constants(
        kBatches=problem.batch.size,
        kStages=tiling.stages,
        kDepthGroups=tiling.depth_groups,
        kSplit=tiling.split,
        kSharers=tiling.sharers,
        kClusters=layout.clusters // (problem.batches if problem.groups else 1),
        kTakesSeveralTiles=layout.clusters < layout.tiles,
        kGroups=problem.groups.count if problem.groups else 0,
        kGroupsOffset=layout.groups_offset,
        kDepthAlignment=layout.depth_alignment,
        kEpilogueBatch=epilogue_batch(problem),
        kBlockDepth=layout.block_depth,
        kBlockTermRounds=not problem.block_is_proportional,
        kReordersInTile=tiling.reorders_in_tile,
        kStoresQuads=layout.stores_quads,
        kQuadsOfColumns=layout.has_quads_of_columns,
        kStageBytes=layout.stage_bytes,
        kSideBuffers=layout.side_buffers,
        kSideDepth=layout.side_depth,
        kSideRingOffset=layout.side_ring_offset,
        kPartialSumsOffset=layout.partial_sums_offset,
        kSharedBytes=layout.shared_bytes,
        kControlOffset=layout.control_offset,
    )


def _own_constants(layout: Layout) -> list[str]:
    """Those that only one of the two kernels has."""
    if isinstance(layout, WarpLayout):
        return constants(kSwapsMfmaOperands=layout.swaps_mfma_operands)
    assert isinstance(layout, HopperLayout)
    producer_registers, consumer_registers = layout.registers
    return constants(
        kNarrowColumns=layout.narrow_columns,
        kBlocksByHalves=layout.tiling.by_halves,
        kDrainsEachStage=layout.tiling.drains,
        kRightIsPrepared=layout.prepares_right,
        kProducerRegisters=producer_registers,
        kConsumerRegisters=consumer_registers,
        kSideBufferBytes=layout.side_buffer_bytes,
        kConvertedOffset=layout.converted_offset,
        kPartialSumsReuseRing=layout.partial_sums_reuse_ring,
    )
