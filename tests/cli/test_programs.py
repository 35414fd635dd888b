import jax.numpy as jnp
import numpy as np
import pytest

from jax_dotopt.cli.checks import Reference, WrongResultError
from jax_dotopt.cli.programs import Format, Layer, Order, random_activations

K, N = 256, 48


@pytest.mark.parametrize("order", Order)
@pytest.mark.parametrize("weight_format", Format)
def test_both_orders_stand_for_values_times_scales(weight_format, order):
    values, *scales = (
        np.asarray(a, np.float32) for a in Layer(weight_format, K, N).random_weights()
    )
    for scale in map(np.atleast_2d, scales):
        values = values * np.repeat(scale, K // len(scale), axis=0)

    layer = Layer(weight_format, K, N, order)
    weights = layer.random_weights()
    assert weights[0].shape == ((K, N) if order is Order.KN else (N, K))
    np.testing.assert_array_equal(layer.dequantize(weights, jnp.float32), values)
    assert values.std() * K**0.5 == pytest.approx(1, rel=0.15)


def test_int4_uses_every_code_and_seeds_differ():
    layer = Layer(Format.INT4, K, N)
    first, second = (np.asarray(layer.random_weights(seed)[0], np.int8) for seed in (0, 1))
    assert set(first.flat) == set(range(-8, 8))
    assert (first == second).mean() == pytest.approx(1 / 16, abs=0.01)


def test_the_reference_accepts_rounding_and_nothing_else():
    layer = Layer(Format.INT4, 8192, N)
    x, weights = random_activations(4, layer.k), layer.random_weights()
    reference, y = Reference(layer.dot, x, weights), layer.dot(x, weights)
    assert 0 < reference.check(y, x, weights) < 0.005

    without_last_group = layer.dot(x.at[:, -128:].set(0), weights)
    for wrong in (without_last_group, y.at[3, 7].set(jnp.nan)):
        with pytest.raises(WrongResultError):
            reference.check(wrong, x, weights)
