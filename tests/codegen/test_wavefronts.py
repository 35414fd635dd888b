"""AMD's dot kernels, from their own sources, on the model of a wavefront."""

import re
from dataclasses import replace
from functools import partial

import jax
import pytest

from jax_dotopt.codegen.dot import generate
from jax_dotopt.plan.tiling import Tiling
from support import gpu_model, sparse
from support.cases import ORDERS, Case
from support.gpu_model import FEW_CORES, ModelError, compile_for_the_model, fusing_on_the_model
from support.ragged_checks import check_that_nothing_leaks
from support.reference import assert_exact
from support.sampling import exhaustive
from support.wavefronts import ESSENTIAL, FURTHER

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("dot", [*ESSENTIAL, *map(exhaustive, FURTHER)], ids=str)
def test_exact_on_integers_and_within_the_bound_on_reals(dot):
    text = "".join(source.text for source in generate(dot.check_on_the_model()))
    assert f"DOTOPT_GFX 0x{dot.target.removeprefix('gfx')}" in text
    assert re.search(dot.shows, text)


_FOR_GFX942 = partial(compile_for_the_model, target="gfx942")


@pytest.mark.exhaustive
@pytest.mark.parametrize("product", ["forward", "dx", "dw"])
def test_groups_do_not_affect_each_other(product):
    check_that_nothing_leaks(product, _FOR_GFX942)


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", ["gfx90a", "gfx942"])
def test_every_code_of_positions_in_every_slot(target):
    sparse.check_every_code_in_every_slot("forward", target, compile_for_the_model)


@pytest.mark.exhaustive
def test_pruned_entries_affect_nothing():
    sparse.check_that_pruned_entries_affect_nothing(_FOR_GFX942)


def only_call(case, target):
    arguments = case.arguments(integers=True)
    with case.overrides(), fusing_on_the_model(cores=FEW_CORES, target=target) as calls:
        result = jax.jit(case.fn)(*arguments).block_until_ready()
    assert_exact(result, case.fn, *arguments)
    (call,) = calls
    return call


def weight(codes, stored):
    return Case(
        k=256, n=128, codes=codes, scales=None, stored=stored, tiling=Tiling(128, 16, 64, 2)
    )


# An instruction's lanes run along K, so the transposed operands are those stored as "kn".
_PLAIN, _TRANSPOSED = weight("bfloat16", "nk"), weight("int4", "kn")


@pytest.mark.parametrize(
    ("target", "case"),
    [
        ("gfx942", _PLAIN),
        ("gfx942", _TRANSPOSED),
        ("gfx950", weight("int8", "kn")),
        *(exhaustive("gfx942", weight("int8", stored)) for stored in ORDERS),
        exhaustive("gfx942", weight("int4", "nk")),
        *(exhaustive("gfx950", weight(t, order)) for t in ("int4", "bfloat16") for order in ORDERS),
    ],
    ids=str,
)
def test_no_bank_conflicts_with_the_swizzle_and_many_without(target, case):
    swizzled, unswizzled = (only_call(replace(case, swizzle=on), target) for on in (True, False))
    assert not swizzled.load_conflicts
    assert not swizzled.store_conflicts
    assert unswizzled.load_conflicts.total() >= 256


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_no_bank_conflicts_for_a_transposed_activation(target):
    call = only_call(replace(_PLAIN, m=64, x_stored="km", tiling=Tiling(128, 64, 64, 2)), target)
    assert not call.load_conflicts + call.store_conflicts


def test_a_kernel_without_its_barriers_is_caught(monkeypatch):
    def without_barriers(plan):
        return [
            replace(source, text="#define __syncthreads()\n" + source.text)
            for source in generate(plan)
        ]

    monkeypatch.setattr(gpu_model, "generate", without_barriers)
    with pytest.raises(ModelError, match=r"races: .* of shared memory is not ordered after"):
        only_call(_PLAIN, "gfx942")
