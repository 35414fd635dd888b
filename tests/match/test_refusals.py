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


def all_the_bits(x, q, s):
    return jnp.dot(x.astype("float32"), q.astype("float32") + s[0] / 3, precision="highest")


def many_arrays(x, q, _):
    return x[:, :64] @ sum(part.astype(BF16) for part in jnp.split(q, 4))


def gathered_and_not(x, q, s):
    return x @ (dequantize(q, s) + s[x[0].astype("int32")])


def quantised_anew(x, *_):
    """The sums are too long to be exact in bfloat16, which could read the weight as it is."""
    weight = lax.optimization_barrier(jnp.tile(x, (256, 1)))
    return jnp.tile(x, 8).astype("int8") @ weight.astype("int8")


def solve(x, q, s):
    return lax.custom_linear_solve(lambda v: v, x, lambda _, v: v @ dequantize(q, s))


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x, q, _: x.astype("int16") @ (q.astype("int16") * 50), "more than 8 bits"),
        (lambda x, q, _: (x > 0) @ (q.astype(BF16) > 0), "bool x bool"),
        (all_the_bits, "all the bits of a float32 weight"),
        (quantised_anew, "quantised anew"),
        (lambda x, q, s: jnp.dot(x, dequantize(q, s), precision="BF16_BF16_BF16"), "algorithm"),
        (lambda x, q, s: x @ jnp.sin(dequantize(q, s)), "passes through sin"),
        (lambda x, q, s: x @ lax.optimization_barrier(dequantize(q, s)), "plain dot"),
        (many_arrays, "4 full-size arrays"),
        (lambda x, q, s: x[:0] @ dequantize(q, s), "empty"),
        (lambda x, q, s: x[:, :8] @ dequantize(q, s)[:8], "K=8"),
        (lambda x, q, s: x @ dequantize(q, s)[:, 2:], "multiples of 16 bytes"),
        (lambda x, q, s: x @ dequantize(q, s)[:, ::2], "one contiguous axis"),
        (gathered_and_not, "and others are not"),
        (long_chain, "passes through"),
        (solve, "inside custom_linear_solve"),
    ],
)
def test_a_program_is_refused_with_its_reason(fn, reason):
    *_, dot = jax_dotopt.explain(fn, X, Q, S, target="sm_90").dots
    assert (dot.fused, dot.kernel) == (False, None)
    assert reason in dot.reason


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case(n=333), "166.5 bytes apart"),
        (Case(group=8), "groups of 8"),
        (Case(codes="float32", scales=None), "stored as float32"),
        (Case(codes="float8_e3m4"), "float8_e3m4"),
        (Case(after=True, k=1024, group=512, zeros="bfloat16"), "blocks of 512"),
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


def test_a_sum_over_groups_with_an_algorithm_of_its_own_is_left_alone():
    def fn(x, q, s):
        sums = jnp.einsum("mgk,gkn->gmn", x.reshape(8, 2, 128), q.astype(BF16).reshape(2, 128, -1))
        return jnp.einsum("gmn,gn->mn", sums, s, precision="BF16_BF16_BF16")

    assert "algorithm" in jax_dotopt.explain(fn, X, Q, S).dots[1].reason


def test_symbolic_sizes_are_refused():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 256"), BF16)
    (dot,) = jax_dotopt.explain(lambda x, q, s: x @ dequantize(q, s), x, Q, S).dots
    assert "symbolic" in dot.reason


def test_the_scales_of_too_many_gathered_groups_are_refused():
    shapes = (((16, 16384), BF16), ((16384, 256), "int4"), ((1024, 256), BF16), ((16384,), "int32"))
    arguments = [jax.ShapeDtypeStruct(*shape) for shape in shapes]
    (dot,) = jax_dotopt.explain(lambda x, q, s, g: x @ (q.astype(BF16) * s[g]), *arguments).dots
    assert "1024 gathered groups" in dot.reason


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
