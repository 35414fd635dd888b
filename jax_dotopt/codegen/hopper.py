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
from jax_dotopt.plan.planner import Plan
from jax_dotopt.plan.tiling import Layout, Tile

BUFFER_ALIGNMENT = 16  # the least that XLA gives


@lru_cache(maxsize=1024)
def generate(plan: Plan) -> KernelSource:
    layout, tiling = plan.layout, plan.layout.tiling
    left = _constants(
        kTileOffset=0,
        kSidesOffset=layout.left_sides_offset,
        kSwizzled=plan.swizzles_left,
        kReadOnce=layout.column_tiles == 1 and tiling.once,
    )
    right = _constants(
        kTileOffset=layout.right_tile_offset,
        kSidesOffset=layout.right_sides_offset,
        kSwizzled=True,
        kReadOnce=layout.row_tiles == 1,
    )
    config = [
        *struct("Left", [*left, *_feed(layout.left)]),
        *struct("Right", [*right, *_feed(layout.right)]),
        *_schedule(layout),
        *result_functions(layout.problem),
        *_wgmma(layout),
    ]
    declarations = "\n".join(
        [
            '#include "hopper/dot.cuh"',
            "using namespace dotopt;",
            *buffers_struct(plan.region),
            *struct("Config", config),
        ]
    )
    digest = hashlib.sha256(f"{declarations}{tiling}".encode()).hexdigest()[:8]
    split = f"_split{tiling.split}" if tiling.split > 1 else ""
    name = f"dotopt_wgmma_{tiling.rows}x{tiling.columns}x{tiling.depth}{split}_{digest}"
    return KernelSource(name, "\n".join([declarations, *_entry_point(plan, name), ""]), "sm_90a")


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
        kDepthContiguous=tile.feed.depth_contiguous,
        kTileExtent=tile.extent,
        kTileDepth=tile.depth,
        kPanelWidth=tile.panel_width,
        kBoxLines=tile.box_lines,
        kSideCount=len(tile.feed.sides),
        kSideSpan=tile.side_span,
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
        kBandTiles=tiling.band,
        kBlockDepth=problem.block.depth if problem.block else 0,
        kDrainsEachStage=tiling.drains,
        kConvertsRight=problem.right.has_prologue,
        kStoresQuads=problem.stores_quads,
        kProducerRegisters=producer_registers,
        kConsumerRegisters=consumer_registers,
        kStageBytes=layout.stage_bytes,
        kConvertedOffset=layout.converted_offset,
        kPartialSumsOffset=layout.partial_sums_offset,
        kPartialSumsReuseRing=layout.partial_sums_reuse_ring,
        kBarriersOffset=layout.barriers_offset,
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
        *indent(["hopper_dot<Config>(left, right, Buffers{", *indent(aligned), "});"]),
        "}",
    ]
