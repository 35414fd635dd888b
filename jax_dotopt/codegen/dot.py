"""The sources of a plan's kernels."""

import hashlib
from functools import lru_cache

from jax_dotopt.codegen.config import dot_config, prepare_config
from jax_dotopt.codegen.functions import buffer_types, buffers_struct
from jax_dotopt.codegen.source import KernelSource, definitions
from jax_dotopt.codegen.syntax import indent, struct
from jax_dotopt.codegen.wgmma import wgmma_function
from jax_dotopt.plan.planner import Plan

BUFFER_ALIGNMENT = 16  # the least that XLA gives
_SCRATCH = "u32* __restrict__ scratch"


@lru_cache(maxsize=1024)
def generate(plan: Plan) -> tuple[KernelSource, ...]:
    """The plan's kernels, in the order that `Plan.steps` takes their names."""
    kernels = [_hopper_kernel(plan) if plan.layout.target.is_hopper else _warp_kernel(plan)]
    kernels += [_prepare_kernel(plan)] if plan.prepared_bytes else []
    kernels += [_adding_kernel(plan)] if plan.layout.split_scratch_bytes else []
    return tuple(kernels)


def _prepare_kernel(plan: Plan) -> KernelSource:
    statements = [
        "wait_for_previous_kernel();",
        "let_next_kernel_start();",
        "prepare_run<Config>(buffers, scratch, u64(blockIdx.x) * blockDim.x + threadIdx.x);",
    ]
    lines = ['#include "prepare.cuh"', "#include DOTOPT_LAYER(launch)"]
    lines += _declarations(plan, prepare_config(plan))
    return _kernel(plan, "prepare", lines, "", [_SCRATCH], statements)


def _hopper_kernel(plan: Plan) -> KernelSource:
    maps = [f"map{i}" for i in _payload_numbers(plan)]
    config = [*dot_config(plan), *wgmma_function(plan.layout)]
    return _dot_kernel(
        plan,
        "wgmma",
        ['#include "hopper/dot.cuh"', *_declarations(plan, config)],
        [f"const __grid_constant__ TensorMap {name}" for name in maps],
        f"HopperDot<Config>::run({{{', '.join(f'&{name}' for name in maps)}}}, buffers);",
    )


def _warp_kernel(plan: Plan) -> KernelSource:
    arrays = [f"array{i}" for i in _payload_numbers(plan)]
    splits = plan.layout.split_scratch_bytes > 0
    return _dot_kernel(
        plan,
        "mfma" if plan.layout.target.is_amd else "mma",
        _warp_declarations(plan),
        [*(f"const u8* {name}" for name in arrays), *[_SCRATCH] * splits],
        f"WarpDot<Config>::run({{{', '.join(arrays)}}}, buffers{', scratch' * splits});",
    )


def _adding_kernel(plan: Plan) -> KernelSource:
    statement = "WarpDot<Config>::add_splits(buffers, scratch);"
    return _kernel(plan, "add_splits", _warp_declarations(plan), "", [_SCRATCH], [statement])


def _warp_declarations(plan: Plan) -> list[str]:
    return ['#include "warp/dot.cuh"', *_declarations(plan, dot_config(plan))]


def _payload_numbers(plan: Plan) -> range:
    return range(len(plan.layout.left.payloads) + len(plan.layout.right.payloads))


def _dot_kernel(
    plan: Plan, instruction: str, lines: list[str], first: list[str], statement: str
) -> KernelSource:
    layout, tiling = plan.layout, plan.layout.tiling
    kind = f"ragged_{instruction}" if layout.problem.groups else instruction
    kind += "_sparse" if layout.problem.left.positions else ""
    kind += f"_{tiling.rows}x{tiling.columns}x{tiling.depth}"
    kind += f"_split{tiling.split}" if tiling.split > 1 else ""
    bounds = f"__launch_bounds__({layout.threads}, {tiling.blocks_per_core})"
    return _kernel(plan, kind, lines, bounds, first, [statement])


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
