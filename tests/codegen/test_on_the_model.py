"""Whole kernels, from their own sources, on the model of a Hopper GPU."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from jax_dotopt.codegen.dot import generate
from jax_dotopt.plan.planner import Plan
from jax_dotopt.plan.tiling import Reorder, Tiling
from support.cases import REORDERED, TILINGS, Case
from support.gpu_model import FEW_CORES, ModelError, fusing_on_the_model
from support.reference import assert_exact, assert_within_bound
from support.sampling import sampled
from support.tilings import TILED, Tiled

pytestmark = pytest.mark.kernels

_UNSPLIT = Tiling(128, 16, 128, 3)

# Each with a piece of its generated source, which shows that it covers what it is here for.
CASES = [
    (Case(m=40, n=608, tiling=_UNSPLIT), "ReaderKind::kAcrossRows"),
    (Case(codes="int8", dtype="float16"), ".f32.f16.f16"),
    (Case(stored="nk", tiling=_UNSPLIT), "ReaderKind::kSharedWords"),
    (Case(codes="int8", stored="nk", tiling=_UNSPLIT), "ReaderKind::kAnyLayout"),
    (Case(codes="bfloat16", scales=None, stored="nk"), "ReaderKind::kWholeWords"),
    (Case(m=136, x_stored="km"), "keep, 1, 1, 1;"),
    (Case(m=32, x_stored="km"), "keep, 1, 1, 1;"),
    (Case(m=3, k=77, scales="channel"), "kRightIsPrepared = 1"),
    (Case(swap=False, k=576, group=64, n=288), "kDrainsEachStage = 1"),
    (Case(swizzle=False), "kSwizzleMask = 0"),
    (Case(m=100, k=352, n=288, group=32, after=True), "kBlockDepth = 32"),
    *((case, f"kSplit = {case.tiling.split}") for case in TILINGS[::3]),
    *((case, "ReaderKind::kWholeWords") for case in REORDERED if case.m < 100),
    (
        Case(m=70, k=384, n=600, stored="nk", tiling=replace(_UNSPLIT, reorder=Reorder.IN_TILE)),
        "kReordersInTile = 1",
    ),
]

LAYERS = [
    *(case for case in TILED if case.n < 1000),
    Tiled("w8a8_kn", 300, 384, 640, Tiling(256, 128, 128, 4, sharers=2)),
    Tiled("gptq_ordered", 130, 384, 640, Tiling(256, 64, 128, 3)),
]


@pytest.mark.parametrize(("case", "covered"), CASES, ids=str)
def test_exact_on_integers_and_within_the_bound_on_reals(case, covered):
    for seed, (integers, check) in enumerate(((True, assert_exact), (False, assert_within_bound))):
        arguments = case.arguments(integers=integers)
        with case.overrides(), fusing_on_the_model(seed=seed, cores=FEW_CORES) as calls:
            result = jax.jit(case.fn)(*arguments).block_until_ready()
        (call,) = calls
        check(result, case.fn, *arguments)
    assert covered in generate(call.plan)[0].text


@pytest.mark.parametrize("case", sampled(LAYERS, 2), ids=str)
def test_a_format_is_exact_on_a_large_layers_tiling(case):
    layer, seed = case.program(), LAYERS.index(case)
    arguments = layer.random_arguments(exact=True)
    with case.overrides(), fusing_on_the_model(seed=seed, cores=FEW_CORES) as calls:
        result = jax.jit(layer.fn)(*arguments).block_until_ready()
    assert len(calls) == 1
    assert_exact(result, layer.fn, *arguments)


def test_the_count_of_cores_reaches_the_plan_of_a_function_that_was_jitted_before():
    case = Case(m=40, n=608, tiling=_UNSPLIT)
    fn, waves = jax.jit(case.fn), []
    for cores in (None, FEW_CORES):
        with case.overrides(), fusing_on_the_model(cores=cores) as calls:
            fn(*case.arguments(integers=True)).block_until_ready()
        waves.append(calls[0].plan.layout.waves)
    assert waves == [1, 4]


def test_tma_reads_only_the_matrix_of_a_stack_that_is_used():
    x, stack = np.ones((16, 128), "bfloat16"), np.ones((3, 128, 256), np.int8)
    with Case().overrides(), fusing_on_the_model() as calls:
        jax.jit(lambda x, w, i: x @ w[i].astype(x.dtype))(x, stack, 1).block_until_ready()
    (read,) = (mask for mask in calls[0].read_by_tma if mask.size == stack.size)
    assert read.reshape(3, -1).mean(1).tolist() == [0, 1, 0]


def test_a_fault_reaches_the_test_through_xla(monkeypatch):
    case, steps = Case(), Plan.steps
    monkeypatch.setattr(
        Plan, "steps", lambda *a: [replace(step, shared_bytes=1024) for step in steps(*a)]
    )
    with (
        pytest.raises(ModelError, match=r"outside the 1024 bytes .*dot\.cuh:\d+"),
        case.overrides(),
        fusing_on_the_model(),
    ):
        jax.jit(case.fn)(*case.arguments(integers=True)).block_until_ready()
