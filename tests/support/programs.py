"""Whole programs around quantised dots. Their data are small integers, so every sum is exact."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

BF16 = jnp.bfloat16
K = N = 256


def integers(shape, dtype, seed=0, low=-1, high=1):
    return (
        np.random.default_rng(seed).integers(low, high + 1, shape).astype(np.float32).astype(dtype)
    )


def layer(seed):
    return integers((K, N), jnp.int4, seed), integers((K // 128, N), BF16, seed, 1, 2)


def dequantize(q, s):
    return (q.astype(s.dtype).reshape(len(s), 128, -1) * s[:, None]).reshape(q.shape)


def squash(y):
    """Keeps a layer's result small enough for the next layer to be exact."""
    return jnp.clip(y, -1, 1)


X = integers((8, K), BF16)
Q, S = layer(1)
Q2, S2 = layer(2)
STACK = tuple(map(np.stack, zip(*map(layer, (3, 4, 5)), strict=True)))


class Program(NamedTuple):
    fn: object
    arguments: tuple
    fused: int  # how many of its dots, as written
    force: bool  # because XLA would be faster


PROGRAMS = {}


def program(*arguments, fused=1, force=False):
    def register(fn):
        PROGRAMS[fn.__name__] = Program(fn, arguments or (X, Q, S), fused, force)
        return fn

    return register


@program()
def dot(x, q, s):
    return jnp.dot(x, dequantize(q, s))


@program(X.reshape(2, 4, K), Q, S)
def matmul_with_leading_dimensions(x, q, s):
    return jnp.matmul(x, dequantize(q, s))


@program()
def einsum_with_the_weight_first(x, q, s):
    return jnp.einsum("kn,mk->mn", dequantize(q, s), x)


@program()
def einsum_over_heads(x, q, s):
    return jnp.einsum("mhd,hdab->mba", x.reshape(8, 4, 64), dequantize(q, s).reshape(4, 64, 16, 16))


@program()
def dot_general_at_highest_precision(x, q, s):
    numbers = (((1,), (0,)), ((), ()))
    return lax.dot_general(x, dequantize(q, s), numbers, "highest", jnp.float32)


@program(X[0], Q, S)
def vector(x, q, s):
    return x @ dequantize(q, s)


@program(X[0], Q, S)
def matrix_times_vector(x, q, s):
    return dequantize(q, s).T @ x


@program()
def scales_repeated(x, q, s):
    return x @ (q.astype(BF16) * jnp.repeat(s, 128, axis=0))


@program()
def scales_divide(x, q, s):
    return x @ (q.astype(BF16) / jnp.repeat(s, 128, axis=0))


@program(X[:, :160], (integers((160, N), np.int8, low=0) * 2 - 1).astype(jnp.int4), S[0])
def prologue_of_zero_is_not_finite(x, q, s):
    """The kernel's tile runs past K, where the codes are zero."""
    return x @ (s / q.astype(BF16))


@program(X, Q.astype(jnp.int8))
def python_scalar_scale(x, q):
    return x @ (q * 1.01)


@program()
def scales_tiled(x, q, s):
    return x @ (q.astype(BF16) * jnp.tile(s[:, None], (1, 128, 1)).reshape(K, N))


@program()
def scales_by_einsum(x, q, s):
    return x @ jnp.einsum("gkn,gn->gkn", q.astype(BF16).reshape(2, 128, N), s).reshape(K, N)


@program()
def group_sums_by_einsum(x, q, s):
    sums = jnp.einsum("mgk,gkn->mgn", x.reshape(8, 2, 128), q.astype(BF16).reshape(2, 128, N))
    return jnp.einsum("mgn,gn->mn", sums, s)


@program(fused=2)
def weight_split_in_two(x, q, s):
    gate, up = jnp.split(dequantize(q, s), 2, axis=1)
    return squash(x @ gate) * (x @ up)


@program(X, *STACK, fused=3)
def layers_unstacked(x, q, s):
    for weights in zip(jnp.unstack(q), jnp.unstack(s), strict=True):
        x = squash(x @ dequantize(*weights))
    return x


@program(integers((160, K), jnp.int8), Q, S, force=True)
def both_operands_quantised(x, q, s):
    return (x.astype(BF16) * 2) @ dequantize(q, s)


@program()
def prologue_under_remat(x, q, s):
    return x @ jax.checkpoint(dequantize)(q, s)


@program()
def loop_over_a_ref(x, q, s):
    state = jax.new_ref(x)

    def step(*_):
        state[...] = squash(state[...] @ dequantize(q, s))

    lax.fori_loop(0, 2, step, None)
    return state[...]


@program()
def nested_calls(x, q, s):
    return jax.jit(jax.jit(jnp.dot))(x, jax.jit(dequantize)(q, s))


@program(X, Q, S, Q2, S2, fused=2)
def one_function_called_twice(x, q, s, q2, s2):
    apply = jax.jit(lambda x, q, s: squash(x @ dequantize(q, s)))
    return apply(apply(x, q, s), q2, s2)


@program(X, fused=2)
def closed_over_weights(x):
    q, s, q2, s2 = map(jnp.asarray, (Q, S, Q2, S2))
    inner = jax.jit(lambda x: x @ dequantize(q2, s2))
    return squash(inner(x)) @ dequantize(q, s) + jnp.asarray(S2[::-1].copy())[0]


@program(X, Q, S, Q2, S2, fused=2)
def gated_pair(x, q, s, q2, s2):
    return jax.nn.relu(x @ dequantize(q, s)) * squash(x @ dequantize(q2, s2))


@program()
def bias_and_residual(x, q, s):
    y = x @ dequantize(q, s) + s[0]
    return jnp.where(y > 0, y, y * 0.5) + x


@program()
def result_used_twice(x, q, s):
    y = (x @ dequantize(q, s)) * 2
    return jnp.concatenate([y + 1, jnp.flip(y)])


@program()
def result_rounds_before_the_epilogue(x, q, s):
    return (x @ dequantize(q, s * 64 + 1)).astype(jnp.float32) - 256


@program()
def result_transposed_and_narrowed(x, q, s):
    return ((x @ dequantize(q, s)) * 16).T.astype(jnp.int8)


@program(X, *STACK)
def slice_of_a_stack(x, q, s):
    return x @ dequantize(q[1], s[1])


@program(integers((8, K + 8), BF16), Q, S)
def activation_at_an_odd_offset(x, q, s):
    return x[:, 3 : K + 3] @ dequantize(q, s)


@program(X, *STACK)
def scan(x, q, s):
    return lax.scan(lambda x, w: (squash(x @ dequantize(*w)), None), x, (q, s))[0]


@program()
def while_loop(x, q, s):
    def step(state):
        return state[0] + 1, squash(state[1] @ dequantize(q, s))

    return lax.while_loop(lambda state: state[0] < 2, step, (0, x))[1]


@program()
def cond(x, q, s):
    return lax.cond(s[0, 0] > 0, lambda: x @ dequantize(q, s), lambda: x)


@program()
def remat(x, q, s):
    return jax.checkpoint(dot)(x, q, s)


@program(X.reshape(2, 4, K), Q, S)
def vmap(x, q, s):
    return jax.vmap(functools.partial(dot, q=q, s=s))(x)


@program(X, Q.astype(jnp.int8), S[0], fused=2)
def gradient(x, q, s):
    y, pull_back = jax.vjp(lambda x: x @ (q.astype(BF16) * s[0]), x)
    return pull_back(squash(y))[0]


@program()
def custom_vjp(x, q, s):
    straight_through = jax.custom_vjp(lambda w: w)
    straight_through.defvjp(lambda w: (w, None), lambda _, cotangent: (cotangent,))
    return x @ straight_through(dequantize(q, s))


def expected(name):
    """On the CPU, one operation at a time, so that XLA skips no rounding."""
    fn, arguments, *_ = PROGRAMS[name]
    with jax.default_device(jax.devices("cpu")[0]), jax.disable_jit():
        return np.asarray(fn(*map(jnp.asarray, arguments)))
