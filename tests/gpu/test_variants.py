import pytest

from support.cases import VARIANTS
from support.gpu import compile_fused
from support.reference import assert_exact, assert_within_bound


@pytest.mark.parametrize("case", VARIANTS, ids=str)
def test_exact_on_integers_and_within_the_bound_on_reals(case):
    integers, reals = case.arguments(integers=True), case.arguments(integers=False)
    with case.overrides():
        run = compile_fused(case.fn, *integers)
    assert_exact(run(*integers), case.fn, *integers)
    assert_within_bound(run(*reals), case.fn, *reals)
