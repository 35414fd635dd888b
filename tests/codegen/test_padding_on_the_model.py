"""The padding kernels' own sources, run on the model of a GPU."""

from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jax_dotopt.codegen.padding import generate
from jax_dotopt.plan.padding import BlockShape, Grouping, Members, plan_groups, plan_list
from jax_dotopt.plan.target import named_target
from support.gpu_model import small_gpu
from support.padding import (
    CASES,
    SIZE_PAIRS,
    assert_same_bits,
    random_bits,
    regrouped,
    resized,
    rounded,
)
from support.padding_model import padding_on_the_model, run_on_the_model
from support.sampling import exhaustive

pytestmark = pytest.mark.kernels

DTYPES = st.sampled_from(["uint2", "int4", "uint8", "bfloat16", "float32"])
COLUMNS = st.sampled_from([1, 3, 8, 64, 67, 1021])
ROWS = st.integers(1, 120)
TARGETS = ["sm_90", "gfx942"]


@pytest.mark.parametrize("target", ["sm_90", exhaustive("gfx942")])
@pytest.mark.parametrize("name", CASES)
def test_the_kernel_agrees_with_numpy(name, target, monkeypatch):
    monkeypatch.setenv("JAX_DOTOPT_SKIP_CHECK", "1")  # which needs the GPU itself
    fn, arguments, expected, launches = CASES[name]()
    with padding_on_the_model(cores=1, target=target) as launched:
        assert_same_bits(jax.jit(partial(fn))(*arguments), expected)
    assert len(launched) == launches


def assert_gives(plan, operands, expected, target="sm_90"):
    source = generate(plan.kernel, named_target(target))
    results = run_on_the_model(plan.steps, source, operands, expected, plan.scratch_bytes)
    assert_same_bits(list(results), list(expected))


def bits(array):
    return array.size * jax.dtypes.itemsize_bits(array.dtype)


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=60)
@given(DTYPES, COLUMNS, ROWS, ROWS, SIZE_PAIRS, st.integers(0, 9))
def test_any_groups(target, dtype, columns, from_rows, to_rows, pairs, multiple):
    x = random_bits((from_rows, columns), dtype)
    sizes, to_sizes = pairs
    grouping = Grouping(bits(x[0]), len(sizes), from_rows, to_rows, multiple)
    plan = plan_groups(grouping, BlockShape(), small_gpu(1, target))
    if multiple:
        assert_gives(plan, [x, sizes], rounded(x, sizes, multiple, to_rows), target)
    else:
        assert_gives(plan, [x, sizes, to_sizes], [regrouped(x, sizes, to_sizes, to_rows)], target)


def assert_resizes(arrays, new_rows, target="sm_90"):
    """Each array leads with a batch."""
    expected = [
        np.stack([resized(member, rows) for member in array])
        for array, rows in zip(arrays, new_rows, strict=True)
    ]
    members = [
        Members(bits(a[0]), bits(e[0]), len(a)) for a, e in zip(arrays, expected, strict=True)
    ]
    plan = plan_list(members, BlockShape(), small_gpu(1, target))
    assert_gives(plan, arrays, expected, target)
    return plan


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(DTYPES, st.integers(1, 3), st.integers(0, 40), COLUMNS, st.integers(1, 40)),
        min_size=1,
        max_size=4,
    )
)
def test_any_list(target, items):
    arrays = [random_bits(shape, dtype) for dtype, *shape, _ in items]
    assert_resizes(arrays, [rows for *_, rows in items], target)


def test_1024_arrays_take_two_launches():
    arrays = [random_bits((1, 1 + i % 3, 5), "int32", i) for i in range(1024)]
    assert len(assert_resizes(arrays, [4] * 1024).steps) == 2
