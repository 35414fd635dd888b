"""Dots that share an activation become one call, and one launch."""

import re

import jax
import jax.numpy as jnp
import pytest

import jax_dotopt
from jax_dotopt import config
from jax_dotopt.runtime.compiler import compile_kernel
from support.cases import Case
from support.gpu_model import fusing_on_the_model
from support.host import fusing_on_the_host
from support.reference import assert_exact
from support.siblings import FAMILIES, Family
from support.xla_gpu import compile_for_h100


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_takes_its_launches_and_gives_what_was_written(name):
    family, arguments = FAMILIES[name], FAMILIES[name].arguments()
    with config.overrides(force=True), jax_dotopt.enabled(True):
        text = jax.jit(family.run).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
        with fusing_on_the_host():
            assert_exact(jax.jit(family.run)(*arguments), family.run, *arguments)
    assert text.count("@dotopt_launch") == family.launches


@pytest.mark.kernels
@pytest.mark.parametrize("name", ["q, k and v", "odd sizes", "other formats"])
def test_the_joint_kernel_is_exact_on_the_model(name):
    family, arguments = FAMILIES[name], FAMILIES[name].arguments()
    with config.overrides(force=True), fusing_on_the_model() as calls:
        result = jax.jit(family.run)(*arguments).block_until_ready()
    assert {len(call.plan.members) for call in calls} == {len(family.weights)}
    assert_exact(result, family.run, *arguments)


def real_layer(fn, *sizes, m=16):
    family = Family(fn, tuple(Case(m=m, k=4096, n=n) for n in sizes), 1)
    x, *_ = family.weights[0].abstract_arguments()
    return family.run, x, *(case.abstract_arguments()[1:] for case in family.weights)


def apart(x, *products):
    return [product(x) for product in products]


def kernels(fn, *arguments):
    return [dot.kernel for dot in jax_dotopt.explain(fn, *arguments, target="sm_90").dots]


def test_the_weights_are_not_joined_in_memory_and_the_kernel_does_not_spill():
    layer = real_layer(apart, 4096, 1024, 1024)
    with jax_dotopt.enabled(True):
        compiled = compile_for_h100(*layer)
    assert compiled.as_text().count("custom_call_target=") == 1
    assert compiled.memory_analysis().temp_size_in_bytes < 1024
    first, *_ = jax_dotopt.explain(*layer, target="sm_90").dots
    assert "3 dots on one activation share the launch" in first.reason
    assert " 0 bytes stack frame, 0 bytes spill stores" in compile_kernel(first.code).log


def test_many_rows_or_the_switch_keep_them_apart():
    assert "siblings" not in "".join(kernels(*real_layer(apart, 4096, 1024, m=512)))
    with config.overrides(siblings=False):
        assert "siblings" not in "".join(kernels(*real_layer(apart, 4096, 1024)))


def test_a_gate_is_left_to_xla_only_where_the_two_dots_then_share_a_launch():
    def gated(x, gate, up):
        return gate(x) * up(x)

    for m, has_fusion in ((16, True), (512, False)):
        with jax_dotopt.enabled(True):
            text = compile_for_h100(*real_layer(gated, 14336, 14336, m=m)).as_text()
        assert (text.count("custom_call_target="), "fusion(" in text) == (
            2 - has_fusion,
            has_fusion,
        )


def test_each_kernel_is_carried_by_one_call():
    def twice(x, q, k):
        first = apart(x, q, k)
        return first, q(jnp.sin(x)), apart(jnp.cos(x), q, k)

    fn, *arguments = real_layer(twice, 4096, 1024)
    with jax_dotopt.enabled(True):
        text = jax.jit(fn).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    carried = re.findall(r'code = "(.?).*?kernels = "(\w+)@', text)
    assert len(carried) == 3
    assert sorted(name for code, name in carried if code != '"') == sorted({n for _, n in carried})
