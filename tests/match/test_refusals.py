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
        (
            lambda x, q, _: lax.dot(x, q.astype("int16"), preferred_element_type="float32"),
            "x int16",
        ),
        (lambda x, q, s: jnp.dot(x, dequantize(q, s), precision="BF16_BF16_F32"), "algorithm"),
        (lambda x, q, s: x @ jnp.tanh(dequantize(q, s)), "passes through tanh"),
        (lambda x, q, s: x @ lax.optimization_barrier(dequantize(q, s)), "plain dot"),
        (lambda x, q, s: x @ (dequantize(q, s) * q.T.astype(BF16)), "2 full-size arrays"),
        (lambda x, q, s: x[:0] @ dequantize(q, s), "empty"),
        (lambda x, q, s: x[:, :8] @ dequantize(q, s)[:8], "K=8"),
        (lambda x, q, s: x @ dequantize(q, s)[:, 2:], "multiples of 16 bytes"),
        (lambda x, q, s: x @ dequantize(q, s)[:, ::2], "one contiguous axis"),
        (lambda x, q, s: x @ dequantize(q, s).T, "changes with every k"),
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


def test_symbolic_sizes_are_refused():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 256"), BF16)
    (dot,) = jax_dotopt.explain(lambda x, q, s: x @ dequantize(q, s), x, Q, S).dots
    assert "symbolic" in dot.reason


def test_two_large_quantised_operands_are_not_called_fused_with_one_left_to_xla():
    x, q = (jax.ShapeDtypeStruct(shape, jnp.int8) for shape in ((2048, 8192), (8192, 1024)))
    (dot,) = jax_dotopt.explain(lambda x, q: x.astype(BF16) @ q.astype(BF16), x, q).dots
    assert "XLA would be faster" in dot.reason


def test_tangled_views_and_wide_fans_end_the_match_and_not_the_fusion():
    """Followed to their ends, either would take hours."""

    def tangled(x, q, s):
        for level in range(24):
            x = x[: -(2**level)] + x[2**level :]
        y = x[:105] @ dequantize(q, s)
        for turn in range(24):
            y = y.reshape(((3, -1), (-1, 5), (7, -1), (-1, 64))[turn % 4]).T
        return y

    x = jax.ShapeDtypeStruct((2**24 + 105, 256), BF16)
    assert jax_dotopt.explain(tangled, x, Q, S).dots[0].fused
