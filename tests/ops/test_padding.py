"""`multi_pad` and `multi_unpad` on the CPU: the reference, the rules and the errors."""

import doctest
import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from jax.sharding import AxisType, PartitionSpec

from jax_dotopt import multi_pad, multi_unpad
from jax_dotopt.ops import padding
from support.meshes import mesh_of, placed, spec_of
from support.padding import (
    CASES,
    SIZE_PAIRS,
    assert_same_bits,
    pad_case,
    ragged_dots,
    ragged_operands,
    random_bits,
    regrouped,
    resized,
    rounded,
)

pytestmark = pytest.mark.optimised  # or XLA:CPU does not keep every bit of a bfloat16

X = np.arange(1, 33, dtype=np.float32).reshape(8, 4)
SIZES = np.array([3, 0, 1, 2], np.int32)
KEPT = (np.arange(8) < SIZES.sum())[:, None]


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.mark.parametrize("name", CASES)
def test_the_reference_agrees_with_numpy(name):
    fn, arguments, expected, _ = CASES[name]()
    assert_same_bits(jax.jit(fn)(*arguments), expected)


@given(SIZE_PAIRS)
def test_the_reference_takes_any_sizes(pairs):
    x, (sizes, padded_sizes) = random_bits((70, 2), "float32"), pairs
    assert_same_bits(multi_pad(x, sizes, multiple=4, rows=80), rounded(x, sizes, 4, 80))
    assert_same_bits(multi_unpad(x, sizes, padded_sizes), regrouped(x, padded_sizes, sizes, 70))


def test_the_examples_run():
    results = doctest.testmod(padding)
    assert results.attempted and not results.failed  # noqa: PT018


def test_padding_around_a_ragged_dot_changes_nothing():
    assert np.array_equal(*jax.jit(ragged_dots)(*ragged_operands()))


@pytest.mark.parametrize(("rows", "groups", "multiple"), [(5, 3, 4), (2, 4, 3), (7, 2, 2)])
def test_the_default_length_is_the_most_that_any_sizes_need(rows, groups, multiple):
    needs = [
        sum(-(-size // multiple) * multiple for size in sizes)
        for sizes in itertools.product(range(rows + 1), repeat=groups)
        if sum(sizes) <= rows
    ]
    pad = partial(multi_pad, multiple=multiple)
    assert jax.eval_shape(pad, np.ones(rows), np.ones(groups, int))[0].shape == (max(needs),)


@pytest.mark.parametrize(
    ("shape", "sizes", "rows"),
    [((0, 2), [1], 4), ((3, 0), [2], 4), ((3, 2), [], 4), ((3,), [2], 0)],
)
def test_empty_groups(shape, sizes, rows):
    fn, arguments, expected, _ = pad_case(shape, "float32", sizes, 2, rows)
    assert_same_bits(fn(*arguments), expected)


def test_an_empty_list():
    assert multi_pad([], multiple=4) == multi_unpad([], []) == []


def test_64_bit_values_and_sizes():
    x = random_bits((8, 3), "float64")
    with jax.enable_x64():
        padded = multi_pad(x, SIZES.astype(np.int64), multiple=2, rows=10)
    assert_same_bits(padded, rounded(x, SIZES, 2, 10))


def there_and_back(x, sizes=SIZES):
    """The cubes of the rows that are in a group, through both forms."""
    padded, padded_sizes = multi_pad(x, sizes, multiple=4)
    square, _ = multi_pad([padded * padded, sizes], multiple=7)
    (square,) = multi_unpad([square], [len(padded)])
    return multi_unpad(square * padded, sizes, padded_sizes, rows=len(x))


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives(outer):
    hessian = jax.jit(outer(jax.grad(lambda x: there_and_back(x).sum())))(X)
    assert np.array_equal(hessian.reshape(X.size, -1), np.diag((6 * X * KEPT).ravel()))


def test_each_is_the_transpose_of_the_other():
    padded, padded_sizes = rounded(X, SIZES, 4, 20)

    @jax.jit
    def transposes(x, y):
        return [
            jax.linear_transpose(lambda x: multi_pad(x, SIZES, multiple=4)[0], x)(y),
            jax.linear_transpose(lambda y: multi_unpad(y, SIZES, padded_sizes, rows=8), y)(x),
            jax.linear_transpose(lambda x: multi_pad([x, x], multiple=10)[1], x)(y[:10]),
            jax.linear_transpose(lambda y: multi_unpad([y], [8])[0], y)(x),
        ]

    y = random_bits(padded.shape, "int4").astype(np.float32)
    expected = [regrouped(y, padded_sizes, SIZES, 8), padded, y[:8], resized(X, 20)]
    assert_same_bits([each for (each,) in transposes(X, y)], expected)


def test_vmap_within_vmap():
    xs, sizes = np.stack([X, -X]), np.stack([SIZES, SIZES[::-1], 0 * SIZES])
    fn = jax.vmap(jax.vmap(there_and_back, (None, 0)), (0, None))
    kept = np.arange(8)[:, None] < sizes.sum(1)[:, None, None]
    assert np.array_equal(jax.jit(fn)(xs, sizes), xs[:, None] ** 3 * kept)


def value_and_gradient(fn, x, *others):
    value, backward = jax.vjp(lambda x: fn(x, *others), x)
    return value, *backward(jnp.ones_like(value))


@pytest.mark.parametrize(
    ("kind", "specs"),
    [(AxisType.Auto, "d m,-"), (AxisType.Explicit, "d m,-"), (AxisType.Explicit, "- m,d")],
)
def test_sharded_operands(kind, specs):
    x, sizes = placed(mesh_of(jax.devices("cpu"), kind), [X, SIZES], specs)
    value, gradient = jax.jit(partial(value_and_gradient, there_and_back))(x, sizes)
    assert np.array_equal(value, X**3 * KEPT)
    assert np.array_equal(gradient, 3 * X**2 * KEPT)


def test_explicit_rows_stay_sharded_where_they_divide():
    (x,) = placed(mesh_of(jax.devices("cpu"), AxisType.Explicit), [X], "d m")
    results = multi_pad([x, x], padded_sizes=[12, 9])
    assert [jax.typeof(each).sharding.spec for each in results] == [spec_of("d m"), spec_of("- m")]


def test_vmap_over_an_explicit_axis():
    mesh = mesh_of(jax.devices("cpu"), AxisType.Explicit)
    (xs,) = placed(mesh, [np.stack([X] * 4)], "d - m")
    with jax.set_mesh(mesh):
        assert np.array_equal(jax.jit(jax.vmap(there_and_back))(xs), [X**3 * KEPT] * 4)


def test_a_shared_array_with_sizes_that_vary_in_shard_map():
    mesh = mesh_of(jax.devices("cpu"))
    specs = {"in_specs": (PartitionSpec(), spec_of("m")), "out_specs": spec_of("m")}
    fn = jax.shard_map(there_and_back, mesh=mesh, **specs)
    value, gradient = jax.jit(partial(value_and_gradient, fn))(X, np.array([1, 2, 4, 1]))
    kept = np.arange(8)[:, None] < np.array([3, 5])[:, None, None]
    assert np.array_equal(value, np.concatenate(X**3 * kept))
    assert np.array_equal(gradient, 3 * X**2 * kept.sum(0))


def test_an_exported_program_is_plain_jax_and_may_have_symbolic_rows():
    def fn(x):
        return multi_pad(x, SIZES, multiple=4)[0], multi_pad([x], multiple=5)

    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 4"), X.dtype)
    exported = jax.export.export(jax.jit(fn), platforms=["cpu", "cuda"])(x)
    assert "dotopt_launch" not in exported.mlir_module()
    assert_same_bits(exported.call(X), (rounded(X, SIZES, 4, 20)[0], [resized(X, 10)]))


HUGE = jax.ShapeDtypeStruct((2**31,), "int8")
MISTAKES = {
    "got neither of multiple and padded_sizes": lambda: multi_pad([X]),
    "got both of": lambda: multi_pad([X], multiple=2, padded_sizes=[8]),
    "multiple is 0; pass 1 or more": lambda: multi_pad([X], multiple=0),
    "multiple is 2.0; .* Python integer": lambda: multi_pad([X], multiple=2.0),
    "multiple is a traced int32": lambda: jax.jit(multi_pad)([X], multiple=2),
    "multiple is 1073741824, which": lambda: multi_pad(X, SIZES, multiple=2**30, rows=8),
    r"x\[1\] is 3; pass an array": lambda: multi_pad([X, 3], multiple=2),
    r"x\[0\] is key.*numbers": lambda: multi_pad([jax.random.key(0)[None]], multiple=2),
    "x is a dict": lambda: multi_pad({"a": X}, multiple=2),
    "rows is 8; with a list": lambda: multi_pad([X], multiple=2, rows=8),
    "padded_sizes has length 2; pass 1 sizes": lambda: multi_pad([X], padded_sizes=[8, 8]),
    r"padded_sizes\[0\] is 7, but x\[0\] has 8 rows": lambda: multi_pad([X], padded_sizes=[7]),
    r"unpad: group_sizes\[0\] is 9, .* 8 or fewer": lambda: multi_unpad([X], [9]),
    r"group_sizes is a traced int32\[1\]": lambda: jax.jit(multi_unpad)([X], SIZES[:1]),
    "group_sizes is None; with one array": lambda: multi_pad(X, multiple=2),
    r"group_sizes is float64\[1\]": lambda: multi_pad(X, [1.5], multiple=2),
    "unpad: padded_sizes is None": lambda: multi_unpad(X, SIZES),
    "padded_sizes has length 1; pass 4 sizes": lambda: multi_unpad(X, SIZES, [8]),
    "also pass rows": lambda: multi_pad(X, SIZES, padded_sizes=jnp.asarray(SIZES)),
    "rows is -1; pass 0 or more": lambda: multi_unpad(X, SIZES, SIZES, rows=-1),
    "length of x is 2147483648": lambda: jax.eval_shape(multi_unpad, HUGE, SIZES, SIZES),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message]()
