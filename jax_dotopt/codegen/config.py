"""The config structs that ffi/kernels/hopper/dot.cuh and prepare.cuh are instantiated with."""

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
from jax_dotopt.ir.dtypes import BF16
from jax_dotopt.ir.expr import loads
from jax_dotopt.ir.index import Index
from jax_dotopt.plan.layout import Layout, Tile
from jax_dotopt.plan.payload import Payload
from jax_dotopt.plan.planner import Plan
from jax_dotopt.plan.registers import epilogue_batch
from jax_dotopt.plan.tiles import GridTile
from jax_dotopt.plan.tiling import Reorder


def dot_config(plan: Plan) -> list[str]:
    """All of the members but the instruction, which only a GPU's compiler takes."""
    layout = plan.layout
    return [
        *struct("Left", _operand(plan, layout.left)),
        *struct("Right", _operand(plan, layout.right)),
        _order(layout),
        *_schedule(layout),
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


def _reader(payload: Payload, tile: Tile, *, reorders: bool) -> str:
    """The fastest of dot/readers.cuh that suits the payload."""
    factor = tile.feed.factor
    if payload == tile.feed.positions:
        return "kPositions"
    if payload.rows_served > 1 and payload.bits < 32:
        return "kAnyLayout"
    if payload.depth_contiguous != tile.feed.payloads[0].depth_contiguous:
        return "kAnyLayout"  # the first payload decides the twist
    if payload.is_plain_across_rows and payload.bits >= 4:
        return "kAcrossRows"
    if payload.bits == 32:
        return "kWordPairs"
    if payload.has_words_along_depth and (reorders or payload.bits == factor.dtype.bits):
        return "kWholeWords"
    is_plain = payload.depth_contiguous and payload.has_words_along_depth
    return "kSharedWords" if is_plain and payload.bits == 4 and factor.values == 2 else "kAnyLayout"


def _payloads(plan: Plan, tile: Tile) -> list[str]:
    layout, is_left = plan.layout, tile is plan.layout.left
    first_offset = 0 if is_left else layout.left.payload_bytes
    offsets = accumulate((part.bytes for part in tile.payloads), initial=first_offset)
    # Marking it for early eviction gains in one wave, and loses in several.
    is_read_once = (layout.column_tiles if is_left else layout.row_tiles) == 1 and layout.waves == 1
    lines = []
    for number, (part, offset) in enumerate(zip(tile.payloads, offsets, strict=False)):
        payload = part.payload
        reader = _reader(payload, tile, reorders=is_left and layout.tiling.reorders)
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
            kBoxLines=part.box_lines,
            kSharers=part.sharers,
            kSwizzled=plan.swizzles_left or not is_left,
            kReadOnce=is_read_once,
        )
        members += [f"static constexpr ReaderKind kReader = ReaderKind::{reader};"]
        members += struct("Array", _array(payload)) if layout.target.is_warp_level else []
        lines += struct(
            f"Payload{number}", members + payload_functions(payload, layout.problem.batch)
        )
    names = ", ".join(f"Payload{number}" for number in range(len(tile.payloads)))
    return [*lines, f"using Payloads = List<{names}>;"]


def _array(payload: Payload) -> list[str]:
    line, matrix = payload.byte_strides
    return [
        *constants(
            kLineBytes=payload.line_bytes, kLines=payload.across.run, kMatrices=payload.matrices
        ),
        f"static constexpr i64 kLineStride = {line}, kMatrixStride = {matrix};",
    ]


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
        kBricksInFlight=layout.bricks_in_flight(
            grid, by_consumers=bool(tile.feed.sides.gather) and grid is tile.of_rows
        ),
    )
    return members + grid_function(tile.feed, grid, layout.problem.batch, tile.of_rows.span_bytes)


def _operand(plan: Plan, tile: Tile) -> list[str]:
    layout, feed = plan.layout, tile.feed
    is_left, gather = tile is layout.left, feed.sides.gather
    sides_offset = 0 if is_left else layout.left.side_bytes
    runs_prologue, first = is_left or feed.has_prologue, feed.payloads[0]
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
        kTwisted=runs_prologue and first.depth_contiguous and first.rows_served == 1,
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
        *_payloads(plan, tile),
        *(prologue_functions(feed, layout.problem.batch) if runs_prologue else []),
        *struct("RowSides", rows),
        *struct("DepthSides", depths),
    ]


def _schedule(layout: Layout) -> list[str]:
    problem, tiling = layout.problem, layout.tiling
    producer_registers, consumer_registers = layout.registers
    return constants(
        kIsWarpLevel=layout.target.is_warp_level,
        kMultipliesBf16=problem.arithmetic.left.dtype == BF16,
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
        kNarrowColumns=layout.narrow_columns,
        kEpilogueBatch=epilogue_batch(problem),
        kBlockDepth=layout.block_depth,
        kBlocksByHalves=tiling.by_halves,
        kBlockTermRounds=not problem.block_is_proportional,
        kDrainsEachStage=tiling.drains,
        kRightIsPrepared=layout.prepares_right,
        kReordersInTile=tiling.reorder is Reorder.IN_TILE,
        kStoresQuads=layout.stores_quads,
        kQuadsOfColumns=layout.has_quads_of_columns,
        kProducerRegisters=producer_registers,
        kConsumerRegisters=consumer_registers,
        kStageBytes=layout.stage_bytes,
        kSideBuffers=layout.side_buffers,
        kSideDepth=layout.side_depth,
        kSideRingOffset=layout.side_ring_offset,
        kSideBufferBytes=layout.side_buffer_bytes,
        kConvertedOffset=layout.converted_offset,
        kPartialSumsOffset=layout.partial_sums_offset,
        kPartialSumsReuseRing=layout.partial_sums_reuse_ring,
        kSharedBytes=layout.shared_bytes,
        kControlOffset=layout.control_offset,
    )
