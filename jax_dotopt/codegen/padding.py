"""The source of a padding kernel: its constants and its entry point. NVIDIA and AMD share it."""

from jax_dotopt.codegen.source import KernelSource, definitions
from jax_dotopt.codegen.syntax import constants, struct
from jax_dotopt.plan.padding import Kernel
from jax_dotopt.plan.target import Target

_LIST_PARAMETERS = {
    "pointers": "const __grid_constant__ Padding::Each<ListPointers>",
    "arrays": "const __grid_constant__ Padding::Each<Members>",
    "tile_ends": "const __grid_constant__ Padding::Each<u32>",
    "count": "u32",
}
_GROUP_PARAMETERS = {
    "from": "const u8*",
    "from_sizes": "const u32*",
    "to_sizes": "u32*",
    "to": "u8*",
    "scratch": "Bound*",
    "grouping": "const Grouping",
}


def generate(kernel: Kernel, target: Target) -> KernelSource:
    block = kernel.block
    config = constants(kThreads=block.threads, kLoads=block.loads, kSplices=kernel.splices)
    if kernel.capacity:
        header, template, parameters = "list", "ListPadding", _LIST_PARAMETERS
        config += constants(kCapacity=kernel.capacity)
    else:
        header, template, parameters = "groups", "GroupPadding", _GROUP_PARAMETERS
    lines = [
        *definitions(target.name),
        f'#include "padding/{header}.cuh"',
        "using namespace dotopt;",
        *struct("Config", config),
        f"using Padding = {template}<Config>;",
        f'extern "C" __global__ void __launch_bounds__({block.threads}, {block.blocks_per_core})',
        f"{kernel.name}({', '.join(f'{c_type} {name}' for name, c_type in parameters.items())}) {{",
        f"  Padding::run({', '.join(parameters)});",
        "}",
    ]
    return KernelSource(kernel.name, "\n".join([*lines, ""]), target.hardware)
