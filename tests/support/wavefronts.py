"""The dots that AMD's kernels are tested on, both on the model and on two warps of an H100."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from benchmarks.formats import BF16
from benchmarks.program import Program, codes, reals, scales
from jax_dotopt import config
from jax_dotopt.plan.tiling import Reorder, Tiling
from support.cases import Case, changed_fields
from support.experts import Experts
from support.gpu_model import FEW_CORES, fusing_on_the_model
from support.reference import assert_exact, assert_within_bound
from support.sparse import Pruned
from support.tilings import Tiled


@dataclass(frozen=True)
class Batched:
    """Three products, with a scale for each column of the weight."""

    spec: str = "bmk,bkn->bmn"
    x: str = "bfloat16"
    w: str = "int8"

    __str__ = changed_fields

    def overrides(self):
        return config.overrides(force=True)

    def program(self):
        sizes = {"b": 3, "m": 20, "k": 160, "n": 96}
        operands, result = self.spec.split("->")
        x_shape, w_shape = (tuple(map(sizes.get, each)) for each in operands.split(","))
        scale_shape = tuple(1 if axis == "m" else sizes[axis] for axis in result)

        def fn(x, w, scale):
            w = w.astype(BF16) if x.dtype == BF16 else w
            return jnp.einsum(self.spec, x, w, preferred_element_type="float32") * scale

        x = (reals if self.x == "bfloat16" else codes)(x_shape, jnp.dtype(self.x))
        weights = codes(w_shape, jnp.dtype(self.w)), scales(scale_shape, jnp.float32)
        return Program(fn, (x,), weights)


def layer(name, m=16, tiling=None):
    return Tiled(name, m, 512, 128, tiling)


class Dot(NamedTuple):
    target: str
    case: Case | Batched | Experts | Pruned | Tiled
    shows: str = ""  # a pattern in its source, which shows that it covers what it is here for
    result_order: str | None = None

    def __str__(self):
        kind = type(self.case).__name__
        return "-".join(filter(None, (self.target, kind, str(self.case), self.result_order)))

    def check(self, compile_fused):
        """`compile_fused` is as that of support.gpu, and has to choose the target."""
        case = self.case
        if isinstance(case, Case):
            fn, integers, real_values = (
                case.fn,
                *(case.arguments(integers=x) for x in (True, False)),
            )
        else:
            program = case.program()
            fn, real_values = program.fn, program.random_arguments()
            integers = program.random_arguments(exact=True)
        routings = "skewed", "short", "negative"
        exact = case.routed(integers, *routings) if isinstance(case, Experts) else [integers]
        with case.overrides(), config.overrides(result_order=self.result_order):
            run = compile_fused(fn, *integers)
            for arguments in exact:
                assert_exact(run(*arguments), fn, *arguments)
            assert_within_bound(run(*real_values), fn, *real_values)

    def check_on_the_model(self):
        """Returns the plan that ran."""
        plans = []

        def compile_for_the_model(fn, *_):
            jitted = jax.jit(fn)

            def run(*arguments):
                with fusing_on_the_model(
                    seed=len(plans), cores=FEW_CORES, target=self.target
                ) as calls:
                    result = jitted(*arguments).block_until_ready()
                (call,) = calls
                plans.append(call.plan)
                return result

            return run

        self.check(compile_for_the_model)
        return plans[0]


_ODD = {"m": 19, "k": 416, "n": 288, "group": 32}
_SPLIT = Tiling(128, 16, 128, 2, depth_groups=2, split=3)
_SWAPPED, _UNSWAPPED = "kSwapsMfmaOperands = 1", "kSwapsMfmaOperands = 0"
_SPARSE = "kPositions"


def _both(number):
    return rf"(?s)Number::k{number}\b.*Number::k{number}\b"


# One of each family.
ESSENTIAL = [
    Dot("gfx942", Case(**_ODD)),
    Dot("gfx950", Case(m=3, k=352, n=333, group=32, stored="nk", codes="uint4", zeros="uint4")),
    Dot("gfx90a", Case(m=13, k=800, n=160, group=32, codes="int8", tiling=_SPLIT), "kSplit = 3"),
    Dot("gfx942", Case(m=20, n=128, weight_left=True), _SWAPPED, "row-major"),
    Dot("gfx942", Case(m=20, n=128, weight_left=True), _UNSWAPPED, "column-major"),
    Dot("gfx942", Batched(), "kBatches = 3"),
    Dot("gfx942", Experts(m=50, n=128), "kGroups = 5"),
    Dot("gfx950", Experts(product="dx", m=50, n=128), "kGroups = 5"),
    Dot("gfx90a", Experts("bf16", "dw", k=64, n=96), "kGroups = 5"),
    Dot("gfx90a", layer("w8a8_kn"), _both("S8")),
    Dot("gfx942", Batched("bmk,bnk->bmn", "float8_e4m3fnuz", "float8_e4m3fnuz"), _both("E4M3Fnuz")),
    Dot("gfx950", layer("fp8_fp8_blocks_nk"), _both("E4M3")),
    Dot("gfx942", layer("nf4"), "kHasTable = 1"),
    Dot("gfx942", layer("gptq_unordered"), "kGathers = 1"),
    Dot("gfx942", Pruned(m=13, k=300, n=160), _SPARSE),
]

FURTHER = [
    Dot("gfx90a", Case(m=3, k=77, scales="channel"), "prepare_run"),
    Dot("gfx942", Case(codes="bfloat16", scales=None, m=70, k=200, n=136)),
    Dot("gfx950", Case(codes="float16", dtype="float16", scales=None, stored="nk", m=130)),
    Dot("gfx942", Case(codes="int8", stored="nk", dtype="float16")),
    Dot("gfx942", Case(m=72, x_stored="km")),
    Dot("gfx950", Case(swizzle=False)),
    Dot("gfx942", Case(**_ODD, after=True), "kBlockDepth = 32"),
    Dot("gfx942", Case(m=20, n=128), _SWAPPED, "column-major"),
    Dot("gfx950", Case(m=20, n=128), _UNSWAPPED, "row-major"),
    Dot("gfx90a", Case(m=100, n=608, tiling=Tiling(64, 32, 128, 1)), "kStages = 1"),
    Dot("gfx950", Case(tiling=Tiling(128, 16, 256, 2, depth_groups=4)), "kDepthGroups = 4"),
    Dot("gfx942", Case(m=40, stored="nk", tiling=Tiling(128, 48, 128, 2, split=2)), "kSplit = 2"),
    *(
        Dot("gfx942", Case(stored="nk", tiling=Tiling(128, 16, 128, 2, reorder=reorder)), shows)
        for reorder, shows in (
            (Reorder.IN_TILE, "kReordersInTile = 1"),
            (Reorder.BY_COPY, "prepare_run"),
        )
    ),
    # Each kind of fp8 is decoded where the instructions take the other.
    Dot("gfx942", layer("fp8_fp8_nk"), _both("(Bf16|F16)")),
    Dot("gfx950", Batched(x="float8_e4m3fnuz", w="float8_e4m3fnuz"), _both("(Bf16|F16)")),
    Dot("gfx90a", layer("fp8_fp8_kn"), _both("(Bf16|F16)")),
    Dot("gfx942", Batched(x="float8_e5m2fnuz", w="float8_e4m3fnuz"), "Number::kE5M2Fnuz"),
    Dot("gfx950", Batched(x="float8_e5m2", w="float8_e4m3fn"), r"Number::kE5M2\b"),
    Dot("gfx950", Batched("bmk,bnk->bnm", w="int4"), "kBatches = 3"),
    Dot("gfx90a", Batched("mbk,bkn->mbn"), "kBatches = 3"),
    Dot("gfx942", layer("w8a8_nk", 70), _both("S8")),
    Dot("gfx950", layer("w4a8_groups_kn"), _both("S8")),
    Dot("gfx942", layer("w4a8_nk"), _both("S8")),
    Dot("gfx942", layer("w8a8_with_quantiser"), _both("S8")),
    Dot("gfx90a", layer("gptq")),
    Dot("gfx950", layer("gptq_ordered", 40), "kGathers = 1"),
    Dot("gfx942", layer("awq")),
    Dot("gfx950", layer("mxfp4")),
    Dot("gfx90a", layer("nvfp4")),
    Dot("gfx942", layer("int2_packed")),
    Dot("gfx942", layer("int4_f32_activations")),
    Dot("gfx942", Experts("bf16", groups=200, m=300, k=64, n=64), "kGroups = 200"),
    Dot("gfx942", Experts("bf16", "dx")),
    Dot("gfx942", Experts("bf16", "dw")),
    Dot("gfx950", Experts("f32", "dw", k=64, n=128)),
    Dot("gfx90a", Experts("mxfp4_gpt_oss")),
    Dot("gfx942", Experts("w8a8"), _both("S8")),
    Dot("gfx950", Experts("fp8_token_blocks"), _both("E4M3")),
    Dot("gfx90a", Pruned(m=13, k=300, n=160), _SPARSE),
    Dot("gfx950", Pruned("float16", "float16", "x.T", m=72), _SPARSE),
    Dot("gfx942", Pruned("int8", "float32", k=228), _SPARSE),
    Dot("gfx950", Pruned(groups=5, m=100), _SPARSE),
    Dot("gfx942", Pruned(product="dx", m=40, k=260)),
]
