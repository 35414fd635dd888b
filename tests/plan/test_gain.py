import jax
import jax.numpy as jnp
import pytest

import jax_dotopt
from benchmarks.formats import FORMATS
from jax_dotopt.plan.target import TARGET_NAMES
from support.cases import ORDERS, Case

PLAIN = {"codes": "bfloat16", "scales": None}


def decide(case, target="sm_90"):
    return jax_dotopt.explain(case.fn, *case.abstract_arguments(), target=target).dots[0]


@pytest.mark.parametrize("stored", ORDERS)
@pytest.mark.parametrize("m", [1, 16, 64, 128, 1000, 4096])
def test_a_large_int4_layer_is_fused(m, stored):
    assert decide(Case(m=m, k=8192, n=28672, stored=stored)).fused


def test_a_prologue_repeated_for_very_many_rows_is_left_to_xla():
    dot = decide(Case(m=32768, k=4096, n=4096))
    assert not dot.fused
    assert "XLA is as fast" in dot.reason


@pytest.mark.parametrize(
    ("m", "size", "fused"),
    [(16, 4096, True), (1, 4096, False), (64, 4096, False), (16, 1024, False)],
)
def test_a_plain_dot_is_fused_only_where_that_was_measured_to_gain(m, size, fused):
    assert decide(Case(m=m, k=size, n=size, **PLAIN)).fused == fused


def test_a_weight_too_narrow_for_the_swap_is_left_to_xla():
    dot = decide(Case(m=4096, k=4096, n=32))
    assert not dot.fused
    assert "could not run in registers" in dot.reason


@pytest.mark.parametrize(("m", "fused"), [(16, True), (2048, False)])
def test_a_prologue_that_two_large_dots_share_is_left_to_xla(m, fused):
    layer = FORMATS["nf4"](m, 4096, 14336)
    step = jax.grad(lambda *arguments: jnp.square(layer.fn(*arguments)).sum())
    dots = jax_dotopt.explain(step, *layer.abstract_arguments(), target="sm_90").dots
    assert [dot.fused for dot in dots] == [fused, fused]


@pytest.mark.parametrize(("m", "fused"), [(256, True), (2048, False)])
def test_gathered_groups_are_judged_as_if_they_were_out_of_order(m, fused):
    layer = FORMATS["gptq_ordered"](m, 4096, 14336)
    (dot,) = jax_dotopt.explain(layer.fn, *layer.abstract_arguments(), target="sm_90").dots
    assert dot.fused == fused


@pytest.mark.parametrize("target", sorted(set(TARGET_NAMES) - {"sm_90"}))
def test_an_unmeasured_target_takes_only_quantised_dots_that_are_bound_by_memory(target):
    layer = {"k": 8192, "n": 28672}
    assert decide(Case(m=8, **layer), target).fused
    for case in (Case(m=256, **layer), Case(m=8, **layer, **PLAIN)):
        assert "bound by memory" in decide(case, target).reason
