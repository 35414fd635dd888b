"""Ragged kernels on the model of a Hopper GPU, and what ptxas makes of them."""

import jax
import numpy as np
import pytest

from support.experts import CROWDED, LAYERS, VARIANTS, Experts, routings
from support.gpu_model import FEW_CORES, compile_for_the_model, fusing_on_the_model
from support.ragged_checks import check_every_routing, check_that_nothing_leaks
from support.sampling import sampled
from support.sass import assert_sound_machine_code

pytestmark = pytest.mark.kernels

# These differ in the prologue and not in the schedule, so few routings do for them.
FORMATS = [c for c in VARIANTS if c == Experts(c.format, c.product) and c.format != "bf16"]
OTHERS = [case for case in VARIANTS if case not in FORMATS]


@pytest.mark.parametrize("case", [*sampled(FORMATS, 7), *sampled(OTHERS)], ids=str)
def test_exact_for_every_routing_and_within_the_bound_on_reals(case):
    check_every_routing(case, compile_for_the_model, *("short", "negative") * (case in FORMATS))


@pytest.mark.parametrize("product", ["forward", "dx", "dw"])
def test_groups_do_not_affect_each_other(product):
    check_that_nothing_leaks(product, compile_for_the_model)


@pytest.mark.parametrize("product", ["forward", "dx"])
def test_one_launch_reads_nothing_of_an_expert_with_no_rows(product):
    case = Experts(product=product, groups=7)
    program, sizes = case.program(), routings(case.groups, case.m)["skewed"]
    with case.overrides(), fusing_on_the_model(cores=FEW_CORES) as calls:
        jax.jit(program.fn)(*program.random_arguments()).block_until_ready()
    ((plan, _, by_tma, loaded, *_),) = calls
    assert plan.scratch_bytes == 0
    stacks = [i for i, array in enumerate(plan.region.inputs) if len(array.shape) == 3]
    assert len(stacks) == 2, "codes and scales"
    for i in stacks:
        shares = (by_tma[i] | loaded[i]).reshape(case.groups, -1).mean(1)
        np.testing.assert_array_equal(shares, sizes > 0)


@pytest.mark.parametrize(
    "case",
    [*sampled(FORMATS, 7), *sampled(LAYERS), *sampled(dict.fromkeys([*OTHERS, *CROWDED]), 5)],
    ids=str,
)
def test_no_spill_no_serialised_wgmma_and_no_hazard(case):
    program = case.program()
    with case.overrides():
        assert_sound_machine_code(
            program.fn, *program.abstract_arguments(), may_spill_between_tiles=case in CROWDED
        )
