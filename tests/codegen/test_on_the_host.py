"""Matching, planning and the generated functions together, with plain loops for the kernel."""

import jax
import pytest

from support.cases import FORMATS, SHAPES
from support.host import fusing_on_the_host
from support.reference import assert_exact
from support.sampling import sampled


@pytest.mark.parametrize(
    "case", sampled((c for c in (*FORMATS, *SHAPES) if c.m * c.n < 10**5), 5), ids=str
)
def test_integer_data_gives_the_reference_exactly(case):
    arguments = case.arguments(integers=True)
    with case.overrides(), fusing_on_the_host() as calls:
        result = jax.jit(case.fn)(*arguments).block_until_ready()
    assert len(calls) == 1
    assert_exact(result, case.fn, *arguments)
