"""The primitive behind the padding of a list: each array gets a new number of rows.

It cuts an array or adds zeros to it, so its transpose is itself, with the old numbers.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_dotopt.ops.rows import Rows, on_bits, with_rows

# Its parameter `rows` has a Rows for each operand.
resize_p = Primitive("dotopt_resize")
resize_p.multiple_results = True


def reference(*arrays: jax.Array, rows: Sequence[Rows]) -> list[jax.Array]:
    return [_resized(array, each) for array, each in zip(arrays, rows, strict=True)]


@on_bits
def _resized(array: jax.Array, rows: Rows) -> jax.Array:
    """Cuts with a slice, since XLA:GPU aborts on a negative pad of a packed type."""
    widths = [(0, 0, 0)] * array.ndim
    widths[rows.axis] = (0, jax.core.max_dim(rows.size - array.shape[rows.axis], 0), 0)
    padded = lax.pad(array, jnp.zeros((), array.dtype), widths)
    return lax.slice_in_dim(padded, 0, rows.size, axis=rows.axis)


def resize_some(arrays: Sequence[Any], rows: dict[int, Rows]) -> dict[int, Any]:
    """The arrays at the keys of `rows`, resized together."""
    if not rows:
        return {}
    results = resize_p.bind(*(arrays[i] for i in rows), rows=tuple(rows.values()))
    return dict(zip(rows, results, strict=True))


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, rows: Sequence[Rows]) -> Any:
    results = resize_p.bind(*primals, rows=rows)
    varied = {i: each for i, each in enumerate(rows) if not isinstance(tangents[i], ad.Zero)}
    zeros = {i: ad.Zero(jax.typeof(result).to_tangent_aval()) for i, result in enumerate(results)}
    return results, list((zeros | resize_some(tangents, varied)).values())


def _transpose(cotangents: Sequence[Any], *operands: Any, rows: Sequence[Rows]) -> list[Any]:
    before = {
        i: Rows(axis, operands[i].aval.shape[axis])
        for i, (axis, _) in enumerate(rows)
        if ad.is_undefined_primal(operands[i]) and not isinstance(cotangents[i], ad.Zero)
    }
    return list(map(resize_some(cotangents, before).get, range(len(operands))))


def _batch(arrays: Sequence[Any], dims: Sequence[Any], *, rows: Sequence[Rows]) -> Any:
    """No axis moves: one after the rows only makes them longer."""
    shifted = tuple(
        Rows(axis + (dim is not None and dim <= axis), size)
        for (axis, size), dim in zip(rows, dims, strict=True)
    )
    return resize_p.bind(*arrays, rows=shifted), dims


resize_p.def_impl(reference)
resize_p.def_abstract_eval(lambda *avals, rows: list(map(with_rows, avals, rows)))
ad.primitive_jvps[resize_p] = _jvp
ad.primitive_transposes[resize_p] = _transpose
batching.primitive_batchers[resize_p] = _batch
mlir.register_lowering(resize_p, mlir.lower_fun(reference))
