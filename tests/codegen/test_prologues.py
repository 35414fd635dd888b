"""Generated prologues, compiled for the host, against the JAX functions that they came from."""

import math
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from jax import lax

from jax_dotopt import config
from jax_dotopt.plan import search
from support.host import fusing_on_the_host
from support.prologues import PROLOGUES, Prologue, assert_same_values
from support.reference import reference
from support.sampling import exhaustive, on_targets


def _score_if_scales_stay(layout):
    return math.inf if layout.problem.moves_scales else search.kernel_microseconds(layout)


def check(prologue, target="sm_90"):
    arguments = prologue.arguments()
    x = np.ones((1, arguments[0].shape[1]), prologue.dtype)
    scales_stay = mock.patch.object(search, "_score", _score_if_scales_stay)
    on_the_host = fusing_on_the_host(arithmetic_of=target)
    with scales_stay, config.overrides(force=True), on_the_host as calls:
        jax.jit(lambda x, *w: x @ prologue.fn(*w).T)(x, *arguments).block_until_ready()
    (call,) = calls
    assert_same_values(call.left, reference(prologue.fn, *arguments))


_ON_AMD = (
    *(f"scaled-{codes}-bfloat16" for codes in ("int8", "uint8", "float8_e4m3fn")),
    *("nibble_zero-int4-bfloat16", "rounds_each_step", "divided-by-bfloat16"),
)
_ON_HOPPER = [name for name in PROLOGUES if "fnuz" not in name or name.startswith("scaled-")]


@on_targets(PROLOGUES, sm_90=_ON_HOPPER[::2], gfx942=_ON_AMD, gfx950=["scaled-uint4-bfloat16"])
def test_every_code_gives_what_jax_gives(name, target):
    check(PROLOGUES[name], target)


def _where(compare):
    return lambda a, b: lax.select(compare(a, b), a, b + b)


_ANY_NUMBER = [
    *(lax.add, lax.sub, lax.mul, lax.max, lax.min),
    *map(_where, (lax.lt, lax.le, lax.gt, lax.ge, lax.eq, lax.ne)),
    lambda a, _: lax.neg(a),
    lambda a, b: lax.clamp(b, a, b + 5),
]
_FLOATS = [lax.div, lambda a, _: lax.abs(a)]
_INTEGERS = [
    *(lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor),
    *(lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic),
    lambda a, _: lax.bitwise_not(a),
]
_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "bfloat16", "float16", "float32")


@st.composite
def _steps(draw):
    dtype = jnp.dtype(draw(st.sampled_from(_TYPES)))
    extra = _INTEGERS if jnp.issubdtype(dtype, jnp.integer) else _FLOATS
    other = draw(st.sampled_from(("scale", "zero", 1, 3, 8, 40)))
    return dtype, draw(st.sampled_from(extra + _ANY_NUMBER)), other


_CHAINS = given(
    codes=st.sampled_from(("int4", "uint4", "int8", "uint8", "float8_e4m3fn")),
    dtype=st.sampled_from(("bfloat16", "float16")),
    steps=st.lists(_steps(), min_size=1, max_size=2),
)


def check_chain(codes, dtype, steps):
    def fn(value, scale, zero):
        for step_type, operation, other in steps:
            operand = {"scale": scale, "zero": zero}.get(other, other)
            operand = jnp.broadcast_to(jnp.asarray(operand).astype(step_type), value.shape)
            value = operation(value.astype(step_type), operand)
        return value.astype(dtype)

    prologue = Prologue(fn, codes, dtype, "float32", "int8")
    value, *sides = prologue.arguments()
    results = (reference(fn, each, *sides) for each in (value, np.zeros_like(value)))
    assume(not np.array_equal(*results, equal_nan=True))  # or there is no weight to read
    check(prologue)


@pytest.mark.parametrize("count", [20, exhaustive(120)])
def test_random_chains_give_what_jax_gives(count):
    settings(max_examples=count)(_CHAINS(check_chain))()
