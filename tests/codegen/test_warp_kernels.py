"""The warp-level kernel: its machine code for every target, and NVIDIA's on the model."""

import re

import pytest

import jax_dotopt
from jax_dotopt import config
from jax_dotopt.plan.target import TARGET_NAMES
from jax_dotopt.plan.tiling import Tiling
from jax_dotopt.runtime.compiler import compile_kernels
from support.amd import amd_assembly, amd_resources
from support.cases import Case
from support.experts import Experts
from support.sampling import exhaustive
from support.sass import disassemble
from support.sparse import Pruned
from support.tilings import Tiled
from support.wavefronts import Batched, Dot, layer

pytestmark = pytest.mark.kernels

TARGETS = [name for name in TARGET_NAMES if name != "sm_90"]
AMD_TARGETS = [name for name in TARGETS if name.startswith("gfx")]
_EXPERTS = {"groups": 128, "m": 512, "k": 2048, "n": 1536}

# Real layers, with the tilings that the planner picks.
FAMILIES = {
    "dense": Case(m=32, k=8192, n=28672),
    "split": Case(m=5, k=4096, n=1024, stored="nk"),
    "batched": Batched(),
    "grouped": Experts(**_EXPERTS),
    "grouped dw": Experts("bf16", "dw", **_EXPERTS),
    "sparse": Pruned(k=4096, n=14336),
    "fp8": Tiled("fp8_fp8_blocks_nk", 16, 4096, 14336, None),
    "int8": Tiled("w8a8_kn", 16, 4096, 14336, None),
}
MORE = {
    **{name: Tiled(name, 16, 4096, 14336, None) for name in ("nf4", "gptq_unordered")},
    "wide": Case(m=128, k=4096, n=14336),
    "grouped dx": Experts(product="dx", **_EXPERTS),
    "sparse dx": Pruned(product="dx", k=4096, n=14336),
}


def planned(case, target, **overrides):
    program = case if isinstance(case, Case) else case.program()
    with case.overrides(), config.overrides(**overrides):
        dot = jax_dotopt.explain(program.fn, *program.abstract_arguments(), target=target).dots[-1]
    assert dot.fused, dot.reason
    return dot


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", [*FAMILIES, *map(exhaustive, MORE)])
def test_every_family_compiles_for_every_target_with_no_spill(family, target):
    sources = planned((FAMILIES | MORE)[family], target).sources
    assert family != "split" or "add_splits" in sources[-1].name
    if target in AMD_TARGETS:
        for resources in map(amd_resources, sources):
            assert resources["vgpr_spill_count"] == resources["sgpr_spill_count"] == 0
            assert resources["private_segment_fixed_size"] == 0
        return
    for code in compile_kernels(sources):
        assert f"for '{target}'" in code.log
        assert " 0 bytes stack frame, 0 bytes spill stores" in code.log
        assert "warning" not in code.log


@pytest.mark.parametrize("target", TARGETS)
def test_the_gradient_of_f32_experts_has_a_tile_that_fits(target):
    assert planned(Experts("f32", "dw", **_EXPERTS), target).sources


@pytest.mark.parametrize(
    ("family", "target", "instruction"),
    [
        ("dense", "sm_80", "HMMA.16816.F32.BF16"),
        ("sparse", "sm_86", "HMMA.SP.16832"),
        ("fp8", "sm_89", "QMMA.16832.F32.E4M3.E4M3"),
        ("dense", "gfx90a", "v_mfma_f32_16x16x16bf16_1k"),
        ("sparse", "gfx90a", "v_mfma_f32_16x16x16bf16_1k"),
        ("sparse", "gfx942", "v_smfmac_f32_16x16x32_bf16"),
        ("fp8", "gfx942", "v_mfma_f32_16x16x16_f16"),  # whose own fp8 is the other kind
        ("fp8", "gfx950", "v_mfma_f32_16x16x32_fp8_fp8"),
    ],
)
def test_a_target_gets_its_own_instruction_and_no_other(family, target, instruction):
    source = planned(FAMILIES[family], target).code
    if target in AMD_TARGETS:
        found = re.findall(r"v_s?mfma\w+", amd_assembly(source))
    else:
        (code,) = compile_kernels([source])
        found = re.findall(r"\b\wMMA\S+", "\n".join(disassemble(code.image)))
    assert found
    assert all(each.startswith(instruction) for each in found)


def result_stores(dot):
    return set(re.findall(r"global_store_(dwordx4|dwordx2|dword|short)", amd_assembly(dot.code)))


class Transposed(Case):
    def fn(self, *arguments):
        return super().fn(*arguments).T


@pytest.mark.parametrize("target", AMD_TARGETS)
def test_swapping_the_mfmas_operands_makes_vectors_of_a_transposed_results_stores(target):
    sizes = {"result": "float32", "tiling": Tiling(128, 16, 64, 2)}
    plain, swapped = planned(Case(**sizes), target), planned(Transposed(**sizes), target)
    unswapped = planned(Transposed(**sizes), target, result_order="row-major")
    assert "is row-major, its operands as they are" in plain.reason
    assert "is column-major, its operands swapped" in swapped.reason
    assert result_stores(plain) == result_stores(swapped) == {"dwordx4"}
    assert result_stores(unswapped) == {"dword"}


_ODD = {"m": 19, "k": 416, "n": 288, "group": 32}
ON_THE_MODEL = [
    Dot("sm_80", Case(**_ODD, tiling=Tiling(64, 24, 128, 3, depth_groups=2, split=2))),
    Dot("sm_86", Case(m=20, k=1120, n=333, group=32, stored="nk", weight_left=True)),
    Dot("sm_80", Experts("bf16", "dw", k=64, n=96)),
    Dot("sm_89", layer("fp8_fp8_blocks_nk")),
    Dot("sm_120", layer("gptq_unordered")),
]


@pytest.mark.parametrize("dot", ON_THE_MODEL, ids=str)
def test_nvidias_is_exact_on_integers_and_within_the_bound_on_reals(dot):
    dot.check_on_the_model()
