"""Programs whose dots share an activation, and how many launches each should take."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from support.cases import Case


class Family(NamedTuple):
    fn: Callable  # of the activation and a function for each weight, that multiplies by it
    weights: tuple[Case, ...]  # the first has the activation
    launches: int

    def run(self, x, *arrays):
        def by(case, own):
            return lambda y: case.fn(y, *own)

        return self.fn(x, *map(by, self.weights, arrays))

    def arguments(self):
        """Small integers, and other weights for each dot."""
        drawn = [case.arguments(integers=True) for case in self.weights]
        own = [tuple(np.roll(array, i, 0) for array in each[1:]) for i, each in enumerate(drawn)]
        return drawn[0][0], *own


def _all(x, *products):
    return jnp.concatenate([product(x) for product in products], -1)


def _gated(x, gate, up):
    return jax.nn.relu(gate(x)) * up(x)


def _in_a_loop(x, *products):
    return jax.lax.map(lambda row: _all(row, *products), jnp.stack([x, -x]))


def _one_needs_the_other(x, first, second):
    turned = jnp.roll(first(x), 1, 1)[:, :128]
    return second(x) + turned


def _weights(*sizes, **shared):
    return tuple(Case(n=n, result="float32", **shared) for n in sizes)


FAMILIES = {
    "q, k and v": Family(_all, _weights(512, 128, 128), 1),
    "odd sizes": Family(_all, _weights(333, 70, m=13, k=352, group=32, stored="nk"), 1),
    "other formats": Family(
        _all, (*_weights(256), *_weights(128, codes="int8", scales="channel", stored="nk")), 1
    ),
    "five": Family(_all, _weights(*[128] * 5, m=1), 2),
    "a gate": Family(_gated, _weights(256, 256), 1),
    "in a loop": Family(_in_a_loop, _weights(256, 128), 1),
    "one needs the other": Family(_one_needs_the_other, _weights(256, 128), 2),
}
