"""The padding kernels on a GPU, on the cases that the reference and the model also take."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_dotopt import multi_pad, multi_unpad
from jax_dotopt.runtime.launcher import launch_count
from support.padding import (
    CASES,
    assert_same_bits,
    long_list,
    pad_case,
    ragged_dots,
    ragged_operands,
    random_bits,
)
from support.wavefront_shim import on_two_warps

LARGER_CASES = {
    "1,024 arrays": partial(long_list, 1024),
    "many tiles a block": lambda: pad_case((9000, 2048), "bfloat16", [15] * 600, 16, 12400),
    "many spliced tiles a block": lambda: pad_case((9000, 4099), "int4", [15] * 600, 16, 12400),
}


def launched(fn, *arguments):
    """The results, and how many launches gave them."""
    before = launch_count()
    results = jax.block_until_ready(fn(*arguments))
    return results, launch_count() - before


@pytest.mark.parametrize("name", CASES | LARGER_CASES)
def test_the_kernel_agrees_with_numpy(name):
    fn, arguments, expected, launches = (CASES | LARGER_CASES)[name]()
    # The results take the place of noise, so that an unwritten zero shows.
    noise = jax.tree.map(lambda each: jnp.asarray(random_bits(each.shape, each.dtype, 9)), expected)
    into = jax.jit(lambda _, *values: fn(*values), donate_argnums=0, keep_unused=True)
    results, count = launched(into, noise, *arguments)
    assert_same_bits(results, expected)
    assert count >= launches  # recording a command buffer may count them again


@pytest.mark.parametrize("name", CASES)
def test_so_does_amds_with_two_warps_for_a_wavefront(name):
    fn, arguments, expected, launches = CASES[name]()
    with on_two_warps("gfx942"):
        compiled = jax.jit(fn).lower(*arguments).compile()
    results, count = launched(compiled, *arguments)
    assert_same_bits(results, expected)
    assert count >= launches


@pytest.mark.parametrize("name", ["mixed list", "groups", "groups, undone"])
def test_an_eager_call_runs_the_kernel(name):
    fn, arguments, expected, launches = CASES[name]()
    results, count = launched(fn, *arguments)
    assert_same_bits(results, expected)
    assert count >= launches


def test_padding_around_a_ragged_dot_changes_nothing():
    results, count = launched(jax.jit(ragged_dots), *ragged_operands())
    assert np.array_equal(*results)
    assert count >= 2


@pytest.mark.parametrize("is_list", [True, False])
def test_more_than_2_to_the_32_bytes(is_list):
    rows, columns = 2**20 + 3, 1025

    @jax.jit
    def agrees(sizes):
        x = jax.lax.iota(jnp.int32, rows * columns).reshape(rows, columns)
        if is_list:
            (padded,) = multi_pad([x], multiple=16)
            (back,) = multi_unpad([padded], [rows])
        else:
            padded, padded_sizes = multi_pad(x, sizes, multiple=16)
            back = multi_unpad(padded, sizes, padded_sizes, rows=rows)
        return (back == x).all() & (padded[-1] == 0).all()

    result, count = launched(agrees, jnp.array([5, rows - 5]))
    assert result
    assert count >= 2
