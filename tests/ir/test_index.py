import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jax_dotopt.ir.index import Axis, Index, flatten, unflatten


def evaluate(index, values):
    def source(digit):
        inner = digit.source
        return values[inner] if isinstance(inner, Axis) else evaluate(inner, values)

    terms = [source(d) // d.divisor % d.radix * weight for d, weight in index.terms]
    return sum(terms, index.offset + 0 * sum(values.values()))


@st.composite
def shapes_of(draw, size):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([d for d in range(1, size + 1) if size % d == 0])))
        size //= shape[-1]
    return (*shape, size)


@given(st.data(), st.sampled_from([1, 2, 6, 12]), st.sampled_from([4, 10, 24]))
def test_reshapes_and_transposes_agree_with_numpy(data, rows, columns):
    row, column = Axis("row", rows), Axis("column", columns)
    grid = dict(zip((row, column), np.indices((rows, columns)), strict=True))
    position = flatten((row.index, column.index), (rows, columns))
    tracked = np.arange(rows * columns)
    for _ in range(3):
        shape = data.draw(shapes_of(rows * columns))
        order = data.draw(st.permutations(range(len(shape))))
        at = unflatten(position, shape)
        position = flatten([at[d] for d in order], [shape[d] for d in order])
        tracked = tracked.reshape(shape).transpose(order).ravel()
    found = evaluate(position, grid)
    np.testing.assert_array_equal(tracked[found], np.arange(rows * columns).reshape(rows, columns))
    assert found.max() < position.size


@given(st.integers(1, 60), st.integers(1, 9), st.integers(0, 20), st.integers(1, 16))
def test_a_quotient_is_right_and_constant_over_its_span(size, stride, offset, base):
    axis = Axis("k", size)
    values = np.arange(size)
    quotient, remainder = divmod(axis.index * stride + Index(offset=offset), base)
    expected = np.divmod(values * stride + offset, base)
    np.testing.assert_array_equal(evaluate(quotient, {axis: values}), expected[0])
    np.testing.assert_array_equal(evaluate(remainder, {axis: values}), expected[1])
    span = quotient.span(axis) or size
    np.testing.assert_array_equal(expected[0], expected[0][values // span * span])


def test_splitting_into_groups_and_back_is_a_plain_stride():
    k, n = Axis("k", 768), Axis("n", 96)
    grouped = (6, 128, 96)
    at = unflatten(flatten((k.index, n.index), (768, 96)), grouped)
    assert flatten(at, grouped).strides() == {k: 96, n: 1}
    assert at[0].span(k) == 128
    assert at[0].strides() is None
    assert flatten(at, grouped).size == math.prod(grouped)
