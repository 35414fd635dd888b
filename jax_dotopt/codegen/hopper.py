"""The source of one Hopper kernel: a config struct for ffi/kernels/hopper/dot.cuh."""

import hashlib
from functools import lru_cache

from jax_dotopt.codegen.functions import (
    buffer_types,
    buffers_struct,
    function,
    indent,
    prologue_functions,
    result_functions,
    struct,
)
from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.ir.dtypes import BF16
from jax_dotopt.plan.layout import Layout, Tile
from jax_dotopt.plan.planner import Plan
from jax_dotopt.plan.tiling import Reorder

BUFFER_ALIGNMENT = 16  # the least that XLA gives
ARCHITECTURE = "sm_90a"


@lru_cache(maxsize=1024)
def generate(plan: Plan) -> tuple[KernelSource, ...]:
    """The plan's kernels, in the order that `Plan.steps` takes their names."""
    dot = _dot_kernel(plan)
    return (dot, _reorder_kernel(plan.layout)) if plan.scratch_bytes else (dot,)


def _reorder_kernel(layout: Layout) -> KernelSource:
    left, right = layout.problem.left, layout.problem.right
    config = _constants(kDepth=right.depth, kColumns=right.extent, kWordCodes=32 // left.bits)
    config += [
        f"static constexpr u64 kOffset = {right.payload.index.offset};",
        f"static constexpr u64 kColumnStride = {right.line_stride // 2};",
    ]
    declarations = _declarations("hopper/reorder_copy.cuh", struct("Config", config))
    name = f"dotopt_reorder_{_digest(declarations)}"
    entry_point = [
        f'extern "C" __global__ void {name}(const u16* __restrict__ from, u16* __restrict__ to) {{',
        "  reorder_depth<Config>(from, to);",
        "}",
    ]
    return KernelSource(name, "\n".join([declarations, *entry_point, ""]), ARCHITECTURE)


def _declarations(header: str, lines: list[str]) -> str:
    return "\n".join([f'#include "{header}"', "using namespace dotopt;", *lines])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def config_members(plan: Plan) -> list[str]:
    """All of the config struct but the instruction, which only a GPU's compiler takes."""
    layout, tiling = plan.layout, plan.layout.tiling
    left = _constants(
        kTileOffset=0,
        kSidesOffset=0,
        kReadsWholeWords=layout.left.is_16_bit_along_depth or tiling.reorders,
        kSwizzled=plan.swizzles_left,
        kReadOnce=layout.column_tiles == 1,
    )
    right = _constants(
        kTileOffset=layout.left.payload_bytes,
        kSidesOffset=layout.left.side_bytes,
        kReadsWholeWords=layout.right.is_16_bit_along_depth,
        kSwizzled=True,
        kReadOnce=layout.row_tiles == 1,
    )
    return [
        *struct("Left", [*left, *_feed(layout.left)]),
        *struct("Right", [*right, *_feed(layout.right)]),
        *_schedule(layout),
        *result_functions(layout.problem),
    ]


def _dot_kernel(plan: Plan) -> KernelSource:
    tiling, config = plan.layout.tiling, [*config_members(plan), *_wgmma(plan.layout)]
    declarations = _declarations(
        "hopper/dot.cuh", [*buffers_struct(plan.region), *struct("Config", config)]
    )
    split = f"_split{tiling.split}" if tiling.split > 1 else ""
    shape = f"{tiling.rows}x{tiling.columns}x{tiling.depth}{split}"
    name = f"dotopt_wgmma_{shape}_{_digest(declarations + str(tiling))}"
    return KernelSource(
        name, "\n".join([declarations, *_entry_point(plan, name), ""]), ARCHITECTURE
    )


def _constants(**values: int) -> list[str]:
    return [
        f"static constexpr {'bool' if isinstance(value, bool) else 'u32'} {name} = {value:d};"
        for name, value in values.items()
    ]


def _feed(tile: Tile) -> list[str]:
    constants = _constants(
        kExtent=tile.feed.extent,
        kDepth=tile.feed.depth,
        kBits=tile.feed.bits,
        kHasPrologue=tile.feed.has_prologue,
        kDepthContiguous=tile.feed.depth_contiguous,
        kTileExtent=tile.extent,
        kTileDepth=tile.depth,
        kPanelWidth=tile.panel_width,
        kLoadedLines=tile.loaded_lines,
        kBoxLines=tile.box_lines,
        kSideCount=len(tile.feed.sides),
        kSideSpan=tile.side_span,
        kSideSpans=tile.side_spans,
        kSideSpanBytes=tile.side_span_bytes,
        kSidesDepthContiguous=tile.feed.sides_depth_contiguous,
    )
    return [*constants, *prologue_functions(tile.feed)]


def _schedule(layout: Layout) -> list[str]:
    problem, tiling = layout.problem, layout.tiling
    producer_registers, consumer_registers = layout.registers
    return _constants(
        kStages=tiling.stages,
        kDepthGroups=tiling.depth_groups,
        kSplit=tiling.split,
        kClusters=layout.clusters,
        kBlockDepth=problem.block.depth if problem.block else 0,
        kDrainsEachStage=tiling.drains,
        kReordersByCopy=tiling.reorder is Reorder.BY_COPY,
        kReordersInTile=tiling.reorder is Reorder.IN_TILE,
        kConvertsRight=problem.right.has_prologue,
        kStoresQuads=problem.stores_quads,
        kProducerRegisters=producer_registers,
        kConsumerRegisters=consumer_registers,
        kStageBytes=layout.stage_bytes,
        kSideBuffers=layout.side_buffers,
        kSideRowsInFlight=layout.side_rows_in_flight,
        kSideDepth=layout.side_depth,
        kSideRingOffset=layout.side_ring_offset,
        kSideBufferBytes=layout.side_buffer_bytes,
        kConvertedOffset=layout.converted_offset,
        kPartialSumsOffset=layout.partial_sums_offset,
        kPartialSumsReuseRing=layout.partial_sums_reuse_ring,
        kSharedBytes=layout.shared_bytes,
        kControlOffset=layout.control_offset,
    )


def _wgmma(layout: Layout) -> list[str]:
    columns, right = layout.tiling.columns, layout.problem.right
    count = columns // 2
    kind = "bf16" if right.operand.expr.dtype == BF16 else "f16"
    transposed = not (right.depth_contiguous or right.has_prologue)
    sums, left = (
        "{" + ", ".join(f"%{i}" for i in numbers) + "}"
        for numbers in (range(count), range(count, count + 4))
    )
    instruction = (
        f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{kind}.{kind}"
        f" {sums}, {left}, %{count + 4}, keep, 1, 1, {transposed:d};"
    )
    outputs = ", ".join(f'"+f"(sums[{i}])' for i in range(count))
    inputs = "".join(f'"r"(left[{i}]), ' for i in range(4)) + '"l"(right), "r"(u32(accumulate))'
    return function(
        f"void wgmma(float (&sums)[{count}], const u32 (&left)[4], u64 right, bool accumulate)",
        [
            f'asm volatile("{{ .reg .pred keep; setp.ne.u32 keep, %{count + 5}, 0;"',
            f'  "{instruction} }}"',
            f"  : {outputs}",
            f"  : {inputs});",
        ],
    )


def _entry_point(plan: Plan, name: str) -> list[str]:
    tiling, buffers = plan.layout.tiling, buffer_types(plan.region)
    parameters = [
        *(f"const __grid_constant__ TensorMap {side}" for side in ("left", "right")),
        *(f"{kind} __restrict__ {buffer}" for buffer, kind in buffers.items()),
    ]
    aligned = [
        f"static_cast<{kind}>(__builtin_assume_aligned({buffer}, {BUFFER_ALIGNMENT})),"
        for buffer, kind in buffers.items()
    ]
    return [
        f'extern "C" __global__ void __launch_bounds__({tiling.threads}, {tiling.blocks_per_core})',
        f"{name}({', '.join(parameters)}) {{",
        *indent(["HopperDot<Config>::run(left, right, Buffers{", *indent(aligned), "});"]),
        "}",
    ]
