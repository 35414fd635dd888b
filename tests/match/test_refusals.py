"""Whatever is not fused says why."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import jax_dotopt
from support.cases import Case
from support.programs import BF16, Q, S, X, dequantize


def long_chain(x, q, s):
    w = dequantize(q, s)
    for _ in range(200):
        w = w * w + 1
    return x @ w


def per_group_sums(x, q, _):
    return jnp.einsum("mgk,gkn->gmn", x.reshape(8, 2, 128), q.astype(BF16).reshape(2, 128, -1))


def solve(x, q, s):
    return lax.custom_linear_solve(lambda v: v, x, lambda _, v: v @ dequantize(q, s))


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x, q, s: x.astype("float32") @ dequantize(q, s), "not a bfloat16 or float16"),
        (lambda x, q, _: x.astype("int8") @ q.astype("int8"), "not a bfloat16 or float16"),
        (lambda x, q, _: lax.dot(x, q.astype("int16"), preferred_element_type=BF16), "x int16"),
        (lambda x, q, s: jnp.dot(x, dequantize(q, s), precision="BF16_BF16_F32"), "algorithm"),
        (lambda x, q, s: x @ jnp.tanh(dequantize(q, s)), "passes through tanh"),
        (lambda x, q, s: x @ lax.optimization_barrier(dequantize(q, s)), "plain dot"),
        (lambda x, q, s: x @ (dequantize(q, s) * q.T.astype(BF16)), "2 full-size arrays"),
        (lambda x, q, s: x[:0] @ dequantize(q, s), "empty"),
        (lambda x, q, s: x[:, :8] @ dequantize(q, s)[:8], "K=8"),
        (lambda x, q, s: x @ dequantize(q, s)[:, 2:], "multiples of 16 bytes"),
        (lambda x, q, s: x @ dequantize(q, s)[:, ::2], "one contiguous axis"),
        (long_chain, "passes through"),
        (per_group_sums, "batch dimensions"),
        (solve, "inside custom_linear_solve"),
    ],
)
def test_a_program_is_refused_with_its_reason(fn, reason):
    (dot,) = jax_dotopt.explain(fn, X, Q, S, target="sm_90").dots
    assert (dot.fused, dot.kernel) == (False, None)
    assert reason in dot.reason


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case(n=333), "166.5 bytes apart"),
        (Case(group=8), "groups of 8"),
        (Case(codes="float32", scales=None), "stored as float32"),
        (Case(codes="float8_e4m3fnuz"), "float8_e4m3fnuz"),
        (Case(after=True, k=1024, group=512), "blocks of 512"),
    ],
    ids=str,
)
def test_a_layer_is_refused_with_its_reason(case, reason):
    (dot,) = jax_dotopt.explain(case.fn, *case.abstract_arguments(), target="sm_90").dots
    assert not dot.fused
    assert reason in dot.reason


def test_a_dot_with_xla_metadata_is_left_alone():
    from jax.experimental.xla_metadata import set_xla_metadata

    def fn(x, q, s):
        with set_xla_metadata(group="a"):
            return x @ dequantize(q, s)

    assert "metadata" in jax_dotopt.explain(jax.jit(fn), X, Q, S).dots[0].reason
