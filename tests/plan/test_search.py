import jax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jax_dotopt.config import Overrides
from jax_dotopt.match.dot import match_dot
from jax_dotopt.match.graph import Graph, open_jaxpr
from jax_dotopt.plan.planner import plan_region
from jax_dotopt.plan.search import MAX_GROUPS
from jax_dotopt.plan.target import TARGET_NAMES, Target, named_target
from support.cases import ORDERS, Case
from support.experts import Experts

TARGETS = [
    Target("sm_90"),
    Target("sm_90", cores=16, resident_clusters=(16, 8, 4, 2, 0, 0, 0, 0)),  # a slice of a GPU
]
ALL_TARGETS = [*TARGETS, *map(named_target, TARGET_NAMES)]


@settings(max_examples=150)
@given(
    st.builds(
        Case,
        m=st.integers(1, 5000),
        k=st.integers(1, 120).map(lambda groups: 128 * groups),
        n=st.integers(1, 900).map(lambda words: 32 * words),
        codes=st.sampled_from(["int4", "int8", "bfloat16"]),
        zeros=st.sampled_from([None, "bfloat16"]),
        group=st.sampled_from([16, 32, 128]),
        stored=st.sampled_from(ORDERS),
    ),
    st.sampled_from(ALL_TARGETS),
)
def test_every_aligned_layer_has_a_launch_that_the_gpu_can_hold(case, target):
    assert_the_gpu_can_hold(plan_of(case.fn, case.abstract_arguments(), target), target)


@settings(max_examples=60)
@given(
    st.builds(
        Experts,
        format=st.sampled_from(["bf16", "f32", "int4_groups"]),
        groups=st.integers(1, MAX_GROUPS),
        m=st.integers(1, 40000),
        k=st.integers(1, 60).map(lambda groups: 128 * groups),
        n=st.integers(1, 400).map(lambda words: 32 * words),
    ),
    st.sampled_from(ALL_TARGETS),
)
def test_so_has_every_aligned_layer_of_experts(case, target):
    program = case.program()
    assert_the_gpu_can_hold(plan_of(program.fn, program.abstract_arguments(), target), target)


@pytest.mark.parametrize("batches", [3, 66, 67, 140])
def test_a_batch_of_ragged_dots_keeps_most_cores_busy(batches):
    structs = Experts("bf16", groups=8, m=1024, k=1024, n=1024).program().abstract_arguments()
    x, sizes, w = (each.update(shape=(batches, *each.shape)) for each in structs)
    layout = plan_of(jax.vmap(jax.lax.ragged_dot), (x, w, sizes), TARGETS[0]).layout
    assert layout.workloads[0].tiles > 0.7 * layout.waves * layout.resident_clusters


def plan_of(fn, arguments, target):
    body, _ = open_jaxpr(jax.make_jaxpr(fn)(*arguments))
    graph = Graph(body, can_hold_constants=True)
    region = match_dot(graph, len(graph.eqns) - 1).region
    return plan_region(region, target, Overrides(force=True))


def assert_the_gpu_can_hold(plan, target):
    (launch,) = (step for step in plan.steps(["dot", "before", "after"]) if step.kernel == "dot")
    layout = plan.layout
    assert launch.shared_bytes <= target.shared_bytes
    assert launch.block[0] % target.warp_lanes == 0
    if not target.is_hopper:
        assert (launch.cluster, launch.dependent) == ((1, 1, 1), False)
        return
    assert launch.grid[0] % launch.cluster[0] == 0
    assert target.resident_clusters[launch.cluster[0] - 1] > 0
    producer, consumer = plan.layout.registers
    pool = layout.launch_registers * (1 + layout.consumer_warpgroups)
    assert producer + consumer * layout.consumer_warpgroups <= pool  # or setmaxnreg never returns
    for tensor_map in launch.arguments[:2]:
        assert max(tensor_map.box) <= 256
        assert tensor_map.box[0] in (32, 64, 128)
