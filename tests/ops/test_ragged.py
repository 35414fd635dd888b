"""`jax_dotopt.ragged_dot`, in plain JAX and fused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_dotopt
from jax_dotopt import config
from support.experts import routings
from support.gpu_model import fusing_on_the_model
from support.library import assert_same
from support.ragged_library import ALL_SIZES, EXPERTS, TRANSFORMS, masked, with_offset
from support.ragged_programs import SIZES, W, X
from support.sampling import sampled


@pytest.mark.parametrize("name", sampled(TRANSFORMS, 2))
def test_a_transformation_is_exact_in_plain_jax_and_fused(name):
    transform, arguments, fused = TRANSFORMS[name]
    expected = jax.jit(transform(masked))(*arguments)
    assert_same(jax.jit(transform(with_offset))(*arguments), expected)
    with config.overrides(force=True), fusing_on_the_model(flag=False, cores=4) as calls:
        assert_same(jax.jit(transform(with_offset))(*arguments), expected)
    assert len(calls) >= fused


@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "highest"}, {"preferred_element_type": jnp.float32}],
    ids=["default", "precision", "result type"],
)
@pytest.mark.parametrize(
    "dtypes", ["bfloat16 bfloat16", "float32 float32", "bfloat16 float32", "int8 int8"]
)
def test_without_an_offset_it_is_lax_ragged_dot(dtypes, options):
    x, w = (array.astype(dtype) for array, dtype in zip((X, W), dtypes.split(), strict=True))
    expected = lax.ragged_dot(x, w, SIZES, **options)
    assert_same(jax_dotopt.ragged_dot(x, w, SIZES, **options), expected)
    assert_same(jax_dotopt.ragged_dot(x, w, SIZES.tolist(), **options), expected)


def test_an_eager_product_is_fused():
    expected = lax.ragged_dot(X, EXPERTS.dequantize(), SIZES)
    with config.overrides(force=True), fusing_on_the_model(flag=False) as calls:
        assert_same(jax_dotopt.ragged_dot(X, EXPERTS, SIZES), expected)
    assert len(calls) == 1


@pytest.mark.parametrize("offset", [0, 3, np.int64(1), np.int32([2]), jnp.int32([2])], ids=repr)
def test_an_offset_is_any_single_integer(offset):
    assert_same(with_offset(X, W, ALL_SIZES, offset), masked(X, W, ALL_SIZES, offset))


def test_groups_that_a_traced_offset_misses_are_empty():
    offsets = np.int32([-2, 5, 7, -9, 2**31 - 1, -(2**31)])
    expected = [masked(X, W, ALL_SIZES, offset) for offset in np.clip(offsets, -9, 9)]
    assert_same([jax.jit(with_offset)(X, W, ALL_SIZES, offset) for offset in offsets], expected)


def test_the_kernel_and_plain_jax_agree_on_any_sizes():
    def with_gradients(sizes):
        y, pull_back = jax.vjp(lambda x, w: with_offset(x, w, sizes, 2), X, W)
        return y, pull_back(X)

    every = routings(len(ALL_SIZES), len(X)).values()
    expected = list(map(jax.jit(with_gradients), every))
    with config.overrides(force=True), fusing_on_the_model(flag=False, cores=4) as calls:
        assert_same(list(map(jax.jit(with_gradients), every)), expected)
    assert len(calls) == 3 * len(every)


@pytest.mark.parametrize(
    ("x", "w", "sizes"), [(X[:0], W, SIZES), (X[:, :0], W[:, :0], SIZES), (X, W[:0], SIZES[:0])]
)
def test_empty_operands(x, w, sizes):
    with config.overrides(force=True), fusing_on_the_model(flag=False):
        assert_same(jax_dotopt.ragged_dot(x, w, sizes), np.zeros((len(x), w.shape[2]), x.dtype))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((X, W[0], SIZES, None), TypeError, r"rhs \[128, 128\].*\[G, K, N\]"),
        ((X[:, :64], W, SIZES, None), TypeError, r"lhs has shape \[48, 64\]"),
        ((X, "w", SIZES, None), TypeError, "pass arrays or Weights"),
        ((X, W, SIZES / 1, None), TypeError, r"group_sizes is float32\[4\]"),
        ((X, W, SIZES[None], None), TypeError, "a vector of integers"),
        ((X, W, ALL_SIZES, None), TypeError, "rhs has 4 groups and group_sizes 7"),
        ((X, W, SIZES[:3], 0), TypeError, "rhs has 4 groups and group_sizes 3"),
        ((X, W, ALL_SIZES, 4), ValueError, "group_offset is 4.*pass 0 to 3"),
        ((X, W, ALL_SIZES, -1), ValueError, "group_offset is -1"),
        ((X, W, ALL_SIZES, 1.0), TypeError, "pass one integer"),
        ((X, W, ALL_SIZES, jnp.arange(2)), TypeError, r"group_offset is int32\[2\]"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=f"ragged_dot: .*{message}"):
        with_offset(*arguments)
