"""The padding kernels' machine code, for NVIDIA and for AMD."""

import re

import pytest

from jax_dotopt.codegen.padding import generate
from jax_dotopt.plan.padding import LIST_CAPACITIES, BlockShape, Kernel, Members, plan_list
from jax_dotopt.plan.target import named_target
from jax_dotopt.runtime.compiler import compile_kernel
from support.amd import amd_assembly, amd_resources
from support.sass import disassemble

BLOCK = BlockShape()
ALIGNED_GROUPS, SPLICED_LIST = Kernel(BLOCK, False), Kernel(BLOCK, True, LIST_CAPACITIES[0])
KERNELS = [
    ALIGNED_GROUPS,
    SPLICED_LIST,
    Kernel(BLOCK, True),
    Kernel(BLOCK, False, LIST_CAPACITIES[-1]),
]


def name_of(value):
    return getattr(value, "name", None)


@pytest.mark.parametrize("kernel", KERNELS, ids=name_of)
def test_nvidia_has_all_its_vector_loads_in_flight_and_stores_past_the_cache(kernel):
    code = compile_kernel(generate(kernel, named_target("sm_90")))
    assert " 0 bytes stack frame, 0 bytes spill stores" in code.log
    accesses = re.findall(r"\b(?:LD|ST)G\S*\.128", "\n".join(disassemble(code.image)))
    loads = BLOCK.loads * (2 if kernel.splices else 1)
    # Once for a tile inside a run, and once for any other.
    assert accesses == (["LDG.E.128"] * loads + ["STG.E.EF.128"] * BLOCK.loads) * 2


@pytest.mark.parametrize("kernel", [ALIGNED_GROUPS, SPLICED_LIST], ids=name_of)
@pytest.mark.parametrize(
    ("architecture", "non_temporal"), [("gfx90a", "glc slc"), ("gfx942", "nt"), ("gfx950", "nt")]
)
def test_amd_has_vector_loads_and_non_temporal_stores(kernel, architecture, non_temporal):
    assembly = amd_assembly(generate(kernel, named_target(architecture)))
    assert assembly.count("global_load_dwordx4") >= BLOCK.loads
    stores = re.findall(r"global_store_dwordx4.*", assembly)
    assert sum(store.endswith(non_temporal) for store in stores) >= BLOCK.loads
    # No spill, and no copy of the parameters.
    assert (
        amd_resources(generate(kernel, named_target(architecture)))["private_segment_fixed_size"]
        == 0
    )


def test_a_long_list_keeps_within_amds_parameters():
    plan = plan_list([Members(24, 48, count=2)] * 1000, BLOCK, named_target("gfx942"))
    assert sum(launch.grid[0] for launch in plan.steps) == 1000
    assert (
        amd_resources(generate(plan.kernel, named_target("gfx942")))["kernarg_segment_size"] <= 4096
    )


@pytest.mark.parametrize("kernel", [ALIGNED_GROUPS, KERNELS[-1]], ids=name_of)
@pytest.mark.parametrize(
    "name",
    ["sm_80", "sm_86", "sm_89", "sm_100", "sm_120"],
)
def test_other_nvidia_gpus_have_no_spills(kernel, name):
    assert (
        " 0 bytes stack frame, 0 bytes spill stores"
        in compile_kernel(generate(kernel, named_target(name))).log
    )
