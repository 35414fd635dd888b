"""A small program for each family of kernels, which `doctor` runs on the GPU."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jax_dotopt
from jax_dotopt import config
from jax_dotopt.cli.checks import UNTUNED, WrongResultError, within_tolerance
from jax_dotopt.cli.programs import GROUP_SIZE, Format, Layer, Order
from jax_dotopt.ir.region import Refusal

BF16, F32 = jnp.bfloat16, jnp.float32

# No tile divides these, so every kernel has edges.
M, K, N = 13, 640, 352
_SIZES = np.array([5, 0, 30, 9], np.int32)
_ROWS = 48  # four are in no group


class NotRunError(RuntimeError):
    """XLA ran what a kernel should have."""


@dataclass(frozen=True)
class Trial:
    fn: Callable[..., Any]
    arguments: tuple[Any, ...]
    expected: np.ndarray | None = None  # for padding; a dot is compared with XLA's result

    def run(self) -> str:
        """Says what ran. Raises Refusal if this GPU has no such kernel."""
        # These need the compiled extension, which may be what is broken.
        from jax_dotopt.rewrite.self_check.checker import checking_afresh
        from jax_dotopt.runtime.launcher import launch_count

        with jax_dotopt.enabled(True), config.overrides(force=True):
            kernel = self._kernel()
            with checking_afresh(), warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                program = self._lowered().compile()
        before = launch_count(kernel)
        result = np.asarray(program(*self.arguments), np.float64)
        if launch_count(kernel) == before:
            causes = (str(warning.message) for warning in caught)
            raise NotRunError("; ".join(causes) or f"{kernel or 'the kernel'} was not launched")
        if self.expected is not None:
            if not np.array_equal(result, self.expected):
                raise WrongResultError("the result is not the padded array.")
            return "exact"
        with jax_dotopt.enabled(False):
            expected = np.asarray(self._lowered().compile(dict(UNTUNED))(*self.arguments), float)
        error = within_tolerance(np.linalg.norm(result - expected) / np.linalg.norm(expected))
        return f"{kernel}, error {error:.1e}"

    def _kernel(self) -> str | None:
        if self.expected is not None:
            return None
        dot = jax_dotopt.explain(self.fn, *self.arguments).dots[-1]
        if not dot.fused:
            raise Refusal(dot.reason)
        return dot.kernel

    def _lowered(self) -> jax.stages.Lowered:
        """As a new function, so that jit has nothing cached for it."""
        return jax.jit(partial(self.fn)).lower(*self.arguments)


def _integers(dtype: Any, *shape: int, low: int = -7, high: int = 7) -> np.ndarray:
    values = np.random.default_rng(shape).integers(low, high, shape, endpoint=True)
    return values.astype(np.float32).astype(dtype)


def _scales(*shape: int) -> np.ndarray:
    return _integers(BF16, *shape, low=1, high=4)


def _layer(name: Format, order: Order = Order.KN, k: int = K, n: int = N) -> Trial:
    layer = Layer(name, k, n, order)
    return Trial(layer.dot, (_integers(BF16, M, k), layer.random_weights()))


def _transposed() -> Trial:
    plain = _layer(Format.INT4)
    return Trial(lambda x, weights: plain.fn(x, weights).T, plain.arguments)


def _w8a8() -> Trial:
    def fn(x: Array, q: Array, s: Array) -> Array:
        return (jnp.dot(x, q.T, preferred_element_type=jnp.int32).astype(F32) * s).astype(BF16)

    codes = (_integers(jnp.int8, rows, K, low=-128, high=127) for rows in (M, N))
    return Trial(fn, (*codes, _scales(N)))


def _fp8_product(dtype: Any) -> Trial:
    def fn(x: Array, q: Array) -> Array:
        return jnp.dot(x, q.T, preferred_element_type=F32)

    return Trial(fn, (_integers(dtype, M, K), _integers(dtype, N, K)))


def _table() -> Trial:
    def fn(x: Array, q: Array, table: Array) -> Array:
        return x @ table[q.astype(jnp.int32)]

    codes = _integers(jnp.uint4, K, N, low=0, high=15)
    return Trial(fn, (_integers(BF16, M, K), codes, _integers(BF16, 16)))


def _g_idx() -> Trial:
    def fn(x: Array, q: Array, s: Array, g_idx: Array) -> Array:
        return x @ (q.astype(BF16) * s[g_idx])

    groups = K // GROUP_SIZE
    weights = _integers(jnp.int4, K, N), _scales(groups, N)
    g_idx = _integers(jnp.int32, K, low=0, high=groups - 1)
    return Trial(fn, (_integers(BF16, M, K), *weights, g_idx))


def _batched() -> Trial:
    def fn(x: Array, q: Array) -> Array:
        return jnp.einsum("emk,ekn->emn", x, q.astype(BF16))

    return Trial(fn, (_integers(BF16, 3, M, K), _integers(jnp.int8, 3, K, N)))


def _experts(x: Array, w: Array, sizes: Array) -> Array:
    return lax.ragged_dot(x, w.astype(BF16), sizes)


def _ragged() -> Trial:
    return Trial(_experts, (_integers(BF16, _ROWS, K), _integers(jnp.int8, 4, K, N), _SIZES))


def _ragged_dx() -> Trial:
    def fn(dy: Array, w: Array, sizes: Array) -> Any:
        x = jax.ShapeDtypeStruct((_ROWS, K), BF16)
        return jax.linear_transpose(lambda x: _experts(x, w, sizes), x)(dy)[0]

    return Trial(fn, (_integers(BF16, _ROWS, N), _integers(jnp.int8, 4, K, N), _SIZES))


def _ragged_dw() -> Trial:
    def fn(dy: Array, x: Array, sizes: Array) -> Any:
        w = jax.ShapeDtypeStruct((4, K, N), BF16)
        return jax.linear_transpose(lambda w: _experts(x, w, sizes), w)(dy)[0]

    return Trial(fn, (_integers(BF16, _ROWS, N), _integers(BF16, _ROWS, K), _SIZES))


def _sparse() -> Trial:
    weight = jax_dotopt.sparsify(_integers(BF16, K, N), "int4", group_size=GROUP_SIZE)
    return Trial(lambda x, w: x @ w.dequantize(), (_integers(BF16, M, K), weight))


def _padded(x: np.ndarray) -> np.ndarray:
    return np.pad(x, ((0, -len(x) % 16), (0, 0)))


def _padded_list() -> Trial:
    def fn(*arrays: Array) -> Array:
        return jnp.concatenate(jax_dotopt.multi_pad(arrays, multiple=16))

    arrays = tuple(_integers(BF16, rows, 77) for rows in (3, 100, 17))
    return Trial(fn, arrays, np.concatenate([_padded(array) for array in arrays]))


def _padded_groups() -> Trial:
    x = _integers(BF16, _ROWS, 77)
    expected = np.concatenate([_padded(part) for part in np.split(x, _SIZES.cumsum())[:-1]])

    def fn(x: Array, sizes: Array) -> Array:
        return jax_dotopt.multi_pad(x, sizes, multiple=16, rows=len(expected))[0]

    return Trial(fn, (x, _SIZES), expected)


TRIALS: dict[str, Callable[[], Trial]] = {
    "int4 [K,N]": partial(_layer, Format.INT4),
    "int4 [N,K]": partial(_layer, Format.INT4, Order.NK),
    "int8": partial(_layer, Format.INT8),
    "fp8": partial(_layer, Format.FP8),
    "W8A8": _w8a8,
    "fp8 @ fp8": partial(_fp8_product, jnp.float8_e4m3fn),
    "fnuz @ fnuz": partial(_fp8_product, jnp.float8_e4m3fnuz),
    "table": _table,
    "g_idx": _g_idx,
    "batched": _batched,
    "transposed": _transposed,
    "split of K": partial(_layer, Format.INT4, k=8192, n=128),
    "ragged": _ragged,
    "ragged dx": _ragged_dx,
    "ragged dw": _ragged_dw,
    "2:4": _sparse,
    "pad a list": _padded_list,
    "pad groups": _padded_groups,
}
