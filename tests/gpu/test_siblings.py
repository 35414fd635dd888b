"""Dots that share an activation, in one launch."""

import random

import pytest

import jax_dotopt
from jax_dotopt import config
from support.cases import CODES, ORDERS, Case
from support.gpu import run_fused
from support.reference import assert_exact
from support.siblings import FAMILIES


def random_family(seed):
    rng = random.Random(seed)
    group = rng.choice((32, 64, 128))
    shared = {"m": rng.randint(1, 32), "k": group * rng.randint(2, 2048 // group), "group": group}
    weights = tuple(
        Case(
            n=32 * rng.randint(2, 64),
            codes=rng.choice(CODES),
            scales=rng.choice(("group", "group", "channel")),
            stored=rng.choice(ORDERS),
            result="float32",
            **shared,
        )
        for _ in range(rng.randint(2, 4))
    )
    return FAMILIES["q, k and v"]._replace(weights=weights)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_is_exact(name):
    family, arguments = FAMILIES[name], FAMILIES[name].arguments()
    with config.overrides(force=True):
        assert_exact(run_fused(family.run, *arguments), family.run, *arguments)


@pytest.mark.parametrize("seed", range(20))
def test_random_families_share_a_launch_and_are_exact(seed):
    if config.current_overrides().plans_for:
        pytest.skip("only Hopper joins dots")
    family = random_family(seed)
    arguments = family.arguments()
    with config.overrides(force=True):
        assert all(
            "siblings" in dot.kernel for dot in jax_dotopt.explain(family.run, *arguments).dots
        )
        assert_exact(run_fused(family.run, *arguments), family.run, *arguments)
