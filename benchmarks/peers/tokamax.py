"""tokamax's Mosaic GPU kernel for int4, which is a ragged dot: here it has one group."""

# mypy: disable-error-code="import-not-found"

import dataclasses
import functools
import importlib.util
import sys
import threading
from unittest import mock

import jax
import jax.numpy as jnp

import jax_dotopt
from benchmarks import data
from benchmarks.entry import Entry, UnsupportedError
from jax_dotopt.cli import timing
from jax_dotopt.cli.programs import GROUP_SIZE, Arrays, Layer, Order

# tokamax imports a large profiler for a helper that is not used here.
if importlib.util.find_spec("xprof") is None:
    sys.modules["xprof.cli.tools"] = mock.Mock()

from tokamax._src.ops.ragged_dot import pallas_mosaic_gpu as kernels

_TILE_ROWS = (16, 32, 64, 128)
_one_lowering_at_a_time = threading.Lock()  # Mosaic GPU does not promise to be thread-safe


def tokamax(layer: Layer, m: int) -> Entry:
    if m < _TILE_ROWS[0]:
        raise UnsupportedError(f"its smallest tile here has {_TILE_ROWS[0]} rows")
    # Its own heuristic always takes 64 rows and two stages, whatever M is.
    rows = max(rows for rows in _TILE_ROWS if rows <= m)
    tiles = {"block_m": rows, "block_n": 64, "block_k": GROUP_SIZE, "num_stages": 4, "split_k": 1}
    ragged_dot = kernels.PallasMosaicGpuRaggedDot(config=kernels.Config(**tiles))

    def dot(x: jax.Array, weights: Arrays) -> jax.Array:
        values, scales = weights
        quantised = kernels.QArray(values.mT, scales, qtype=jnp.int4)
        return ragged_dot(x, quantised, group_sizes=jnp.array([m], jnp.int32))

    x, stored = layer.abstract_arguments(m)
    weights = jax.eval_shape(_one_group, jax.eval_shape(jnp.transpose, stored[0]), stored[1])
    with _one_lowering_at_a_time, jax_dotopt.enabled(False):
        lowered = timing.lower_chain(dot, x, weights, data.dot_count(layer, m))
    chain = timing.compile_chain(lowered)
    return Entry(
        lambda: timing.JitWorkload(chain, data.activations(m, layer.k), _copies(layer)), tiles
    )


def _one_group(values: jax.Array, scales: jax.Array) -> Arrays:
    return values[None], scales[None]


@functools.cache
def _copies(layer: Layer) -> list[Arrays]:
    """In the order that the kernel reads in place: values [1,N,K] and scales [1,K/128,N]."""
    values, _ = data.weights(dataclasses.replace(layer, order=Order.NK))
    _, scales = data.weights(layer)
    return timing.cold_copies(_one_group(values, scales))
