"""Sparse kernels on the model of a Hopper GPU, and what ptxas makes of them."""

import pytest

from support import sparse
from support.gpu_model import compile_for_the_model
from support.sampling import sampled
from support.sass import assert_sound_machine_code

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("case", [*sampled(sparse.VARIANTS, 2), *sparse.WARP_LEVEL], ids=str)
def test_exact_on_integers_and_within_the_bound_on_reals(case):
    sparse.check_random_patterns(case, compile_for_the_model)


@pytest.mark.parametrize("product", ["forward", "dx"])
def test_every_code_in_every_slot(product):
    sparse.check_every_code_in_every_slot(product, None, compile_for_the_model)


def test_pruned_entries_affect_nothing():
    sparse.check_that_pruned_entries_affect_nothing(compile_for_the_model)


@pytest.mark.parametrize("case", [*sampled(sparse.VARIANTS), *sampled(sparse.LAYERS, 2)], ids=str)
def test_no_spill_no_serialised_wgmma_and_no_hazard(case):
    program = case.program()
    with case.overrides():
        assert_sound_machine_code(program.fn, *program.abstract_arguments())
