"""The sources of a plan's kernels."""

import hashlib
from functools import lru_cache
from typing import NamedTuple

from jax_dotopt.codegen.config import dot_config, prepare_config
from jax_dotopt.codegen.functions import buffer_types, buffers_struct
from jax_dotopt.codegen.source import KernelSource, definitions
from jax_dotopt.codegen.syntax import function, indent, struct
from jax_dotopt.codegen.wgmma import wgmma_function
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.planner import Plan
from jax_dotopt.plan.siblings import Siblings
from jax_dotopt.plan.target import Target

BUFFER_ALIGNMENT = 16  # the least that XLA gives
_SCRATCH = {"scratch": "u32* __restrict__"}
_WARP_HEADER = '#include "warp/dot.cuh"'


class _Routine(NamedTuple):
    """What a kernel does."""

    declarations: list[str]
    parameters: dict[str, str]  # types, by name
    statements: list[str]


@lru_cache(maxsize=1024)
def generate(plan: Plan) -> tuple[KernelSource, ...]:
    """The plan's kernels, in the order that `Plan.steps` takes their names."""
    if plan.layout.target.is_hopper:
        kernels = [
            _dot_kernel(plan.layout, "wgmma", '#include "hopper/dot.cuh"', _hopper_dot(plan))
        ]
    else:
        instruction = "mfma" if plan.layout.target.is_amd else "mma"
        kernels = [_dot_kernel(plan.layout, instruction, _WARP_HEADER, _warp_dot(plan))]
    kernels += [_prepare_kernel(plan)] if plan.layout.prepared_bytes else []
    kernels += [_adding_kernel(plan)] if plan.layout.split_scratch_bytes else []
    return tuple(kernels)


@lru_cache(maxsize=256)
def generate_siblings(plan: Siblings) -> KernelSource:
    """Each member is a function in a namespace of its own, which its range of blocks calls."""
    whole = _Routine([], {}, [])
    for number, (member, blocks) in enumerate(zip(plan.members, plan.block_ranges, strict=True)):
        part, space = _warp_dot(member, blocks.start), f"dot{number}"
        run = function(f"void run({_parameter_list(part)})", part.statements)
        whole.declarations.extend([f"namespace {space} {{", *part.declarations, *run, "}"])
        own = {f"{space}_{name}": c_type for name, c_type in part.parameters.items()}
        whole.parameters.update(own)
        call = f"{space}::run({', '.join(own)})"
        whole.statements.append(f"if (blockIdx.x < {blocks.stop}) return {call};")
    kind = f"{len(plan.members)}_siblings_mma"
    return _dot_kernel(plan.members[0].layout, kind, _WARP_HEADER, whole)


def _hopper_dot(plan: Plan) -> _Routine:
    maps = {f"map{i}": "const __grid_constant__ TensorMap" for i in _payload_numbers(plan)}
    run = f"HopperDot<Config>::run({{{', '.join(f'&{name}' for name in maps)}}}, buffers);"
    return _routine(plan, [*dot_config(plan), *wgmma_function(plan.layout)], maps, [run])


def _warp_dot(plan: Plan, first_block: int = 0) -> _Routine:
    arrays = {f"array{i}": "const u8*" for i in _payload_numbers(plan)}
    scratch = _SCRATCH if plan.layout.split_scratch_bytes else {}
    run = f"WarpDot<Config>::run({{{', '.join(arrays)}}}, {', '.join(['buffers', *scratch])});"
    return _routine(plan, dot_config(plan, first_block), arrays | scratch, [run])


def _payload_numbers(plan: Plan) -> range:
    return range(len(plan.layout.left.payloads) + len(plan.layout.right.payloads))


def _prepare_kernel(plan: Plan) -> KernelSource:
    statements = [
        "wait_for_previous_kernel();",
        "let_next_kernel_start();",
        "prepare_run<Config>(buffers, scratch, u64(blockIdx.x) * blockDim.x + threadIdx.x);",
    ]
    headers = '#include "prepare.cuh"\n#include DOTOPT_LAYER(launch)'
    routine = _routine(plan, prepare_config(plan), _SCRATCH, statements)
    return _kernel(plan.layout.target, "prepare", headers, routine)


def _adding_kernel(plan: Plan) -> KernelSource:
    statement = "WarpDot<Config>::add_splits(buffers, scratch);"
    routine = _routine(plan, dot_config(plan), _SCRATCH, [statement])
    return _kernel(plan.layout.target, "add_splits", _WARP_HEADER, routine)


def _routine(
    plan: Plan, config: list[str], first: dict[str, str], statements: list[str]
) -> _Routine:
    """Its parameters are `first`, then the buffers, which `statements` get as `buffers`."""
    buffers = buffer_types(plan.region)
    aligned = [
        f"static_cast<{c_type}>(__builtin_assume_aligned({each}, {BUFFER_ALIGNMENT})),"
        for each, c_type in buffers.items()
    ]
    return _Routine(
        [*buffers_struct(plan.region), *struct("Config", config)],
        first | {each: f"{c_type} __restrict__" for each, c_type in buffers.items()},
        ["const Buffers buffers{", *indent(aligned), "};", *statements],
    )


def _parameter_list(routine: _Routine) -> str:
    return ", ".join(f"{c_type} {name}" for name, c_type in routine.parameters.items())


def _dot_kernel(layout: Layout, instruction: str, headers: str, routine: _Routine) -> KernelSource:
    tiling = layout.tiling
    kind = f"ragged_{instruction}" if layout.problem.groups else instruction
    kind += "_sparse" if layout.problem.left.positions else ""
    kind += f"_{tiling.rows}x{tiling.columns}x{tiling.depth}"
    kind += f"_split{tiling.split}" if tiling.split > 1 else ""
    bounds = f"__launch_bounds__({layout.threads}, {tiling.blocks_per_core})"
    return _kernel(layout.target, kind, headers, routine, bounds)


def _kernel(
    target: Target, kind: str, headers: str, routine: _Routine, bounds: str = ""
) -> KernelSource:
    lines = [*definitions(target.name), headers, "using namespace dotopt;", *routine.declarations]
    digest = hashlib.sha256("\n".join([*lines, bounds]).encode()).hexdigest()[:8]
    name = f"dotopt_{kind}_{digest}"
    entry_point = [
        f'extern "C" __global__ void {bounds}',
        f"{name}({_parameter_list(routine)}) {{",
        *indent(routine.statements),
        "}",
    ]
    return KernelSource(name, "\n".join([*lines, *entry_point, ""]), target.architecture)
