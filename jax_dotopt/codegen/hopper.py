"""The sources of a plan's kernels: entry points, and Hopper's instruction."""

import hashlib
from functools import lru_cache

from jax_dotopt.codegen.config import dot_config, prepare_config
from jax_dotopt.codegen.functions import buffer_types, buffers_struct
from jax_dotopt.codegen.source import KernelSource, definitions
from jax_dotopt.codegen.syntax import function, indent, struct
from jax_dotopt.ir.dtypes import BF16, E4M3, E5M2, F16, F32, I8, I32, U8
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.planner import Plan

BUFFER_ALIGNMENT = 16  # the least that XLA gives

_PTX_TYPES = {
    BF16: "bf16", F16: "f16", E4M3: "e4m3", E5M2: "e5m2", I8: "s8", U8: "u8",
    F32: "f32", I32: "s32",
}  # fmt: skip


@lru_cache(maxsize=1024)
def generate(plan: Plan) -> tuple[KernelSource, ...]:
    """The plan's kernels, in the order that `Plan.steps` takes their names."""
    dot = _dot_kernel(plan)
    return (dot, _prepare_kernel(plan)) if plan.scratch_bytes else (dot,)


def _prepare_kernel(plan: Plan) -> KernelSource:
    statements = [
        "wait_for_previous_kernel();",
        "let_next_kernel_start();",
        "prepare_run<Config>(buffers, scratch, u64(blockIdx.x) * blockDim.x + threadIdx.x);",
    ]
    lines = ['#include "prepare.cuh"', '#include "ptx/launch.cuh"']
    lines += _declarations(plan, prepare_config(plan))
    return _kernel(plan, "prepare", lines, "", ["u32* __restrict__ scratch"], statements)


def _dot_kernel(plan: Plan) -> KernelSource:
    layout, tiling = plan.layout, plan.layout.tiling
    maps = [f"map{i}" for i in range(len(layout.left.payloads) + len(layout.right.payloads))]
    split = f"_split{tiling.split}" if tiling.split > 1 else ""
    if layout.target.is_warp_level:
        kind, instruction = "mma", []
        sources = {name: f"const u8* {name}" for name in maps}
    else:
        kind, instruction = "wgmma", _wgmma(layout)
        sources = {f"&{name}": f"const __grid_constant__ TensorMap {name}" for name in maps}
    kind = f"ragged_{kind}" if layout.problem.groups else kind
    kind += "_sparse" if layout.problem.left.positions else ""
    return _kernel(
        plan,
        f"{kind}_{tiling.rows}x{tiling.columns}x{tiling.depth}{split}",
        ['#include "hopper/dot.cuh"', *_declarations(plan, [*dot_config(plan), *instruction])],
        f"__launch_bounds__({tiling.threads}, {tiling.blocks_per_core})",
        list(sources.values()),
        [f"HopperDot<Config>::run({{{', '.join(sources)}}}, buffers);"],
    )


def _declarations(plan: Plan, config: list[str]) -> list[str]:
    return ["using namespace dotopt;", *buffers_struct(plan.region), *struct("Config", config)]


def _kernel(
    plan: Plan, kind: str, lines: list[str], bounds: str, first: list[str], statements: list[str]
) -> KernelSource:
    """Its parameters are `first`, then the buffers, which `statements` get as `buffers`."""
    buffers, target = buffer_types(plan.region), plan.layout.target
    lines = [*definitions(target.name), *lines]
    digest = hashlib.sha256("\n".join([*lines, bounds]).encode()).hexdigest()[:8]
    name = f"dotopt_{kind}_{digest}"
    parameters = [*first, *(f"{c_type} __restrict__ {each}" for each, c_type in buffers.items())]
    aligned = [
        f"static_cast<{c_type}>(__builtin_assume_aligned({each}, {BUFFER_ALIGNMENT})),"
        for each, c_type in buffers.items()
    ]
    entry_point = [
        f'extern "C" __global__ void {bounds}',
        f"{name}({', '.join(parameters)}) {{",
        *indent(["const Buffers buffers{", *indent(aligned), "};", *statements]),
        "}",
    ]
    return KernelSource(name, "\n".join([*lines, *entry_point, ""]), target.architecture)


def _wgmma(layout: Layout) -> list[str]:
    """It multiplies the tile's first kColumns, whose sums are the first of the array."""
    widest = layout.tiling.columns
    statements = [
        line
        for columns in filter(None, (widest, layout.narrow_columns))
        for line in (f"if constexpr (kColumns == {columns})", *indent(_asm(layout, columns)))
    ]
    parameters = f"Sum (&sums)[{widest // 2}], const u32 (&left)[4], u64 right, bool accumulate"
    if layout.problem.left.positions:
        signature = f"void sparse_wgmma({parameters}, u32 positions)"
        return function(signature, statements, "u32 kColumns, u32 kLanePair")
    return function(f"void wgmma({parameters})", statements, "u32 kColumns")


def _asm(layout: Layout, columns: int) -> list[str]:
    arithmetic, right = layout.problem.arithmetic, layout.right.feed
    count, is_float = columns // 2, arithmetic.sum_dtype.is_float
    types = (arithmetic.sum_dtype, arithmetic.left.dtype, arithmetic.right.dtype)
    options = ", 1, 1" if is_float else ""  # the operands' signs
    if arithmetic.left.values == 2:
        is_transposed = not (right.payloads[0].depth_contiguous or right.has_prologue)
        options += f", {is_transposed:d}"
    sums, left = (
        "{" + ", ".join(f"%{i}" for i in numbers) + "}"
        for numbers in (range(count), range(count, count + 4))
    )
    left_feed = layout.problem.left
    sparse, metadata = (".sp", f", %{count + 6}, %{count + 7}") if left_feed.positions else ("", "")
    instruction = (
        f"wgmma.mma_async{sparse}.sync.aligned.m64n{columns}k{arithmetic.depth * left_feed.stretch}"
        f".{'.'.join(_PTX_TYPES[dtype] for dtype in types)}"
        f" {sums}, {left}, %{count + 4}{metadata}, keep{options};"
    )
    outputs = ", ".join(f'"+{"f" if is_float else "r"}"(sums[{i}])' for i in range(count))
    inputs = "".join(f'"r"(left[{i}]), ' for i in range(4)) + '"l"(right), "r"(u32(accumulate))'
    inputs += ', "r"(positions), "n"(kLanePair)' if sparse else ""
    return [
        f'asm volatile("{{ .reg .pred keep; setp.ne.u32 keep, %{count + 5}, 0;"',
        f'  "{instruction} }}"',
        f"  : {outputs}",
        f"  : {inputs});",
    ]
