"""Turns a dense array into a Weight."""

import functools
from collections.abc import Callable
from types import EllipsisType
from typing import Any

import jax
import numpy as np
from jax import lax

from jax_dotopt.formats.base import Blocks
from jax_dotopt.formats.recipes import (
    RECIPES,
    Round,
    check_dense,
    choose_group_size,
    choose_rounding,
)
from jax_dotopt.formats.sharding import keeping_sharding
from jax_dotopt.ops.weight import Weight

FORMAT_NAMES = tuple(RECIPES)


def quantize(
    dense: jax.Array | np.ndarray,
    format: str,  # noqa: A002 - as Weight.format
    *,
    group_size: int | EllipsisType | None = ...,
    symmetric: bool = True,
) -> Weight:
    """Round `dense`, of shape `[..., K, N]`, to a Weight with its shape, dtype and sharding.

    `format` is "int8", "int4", "int2", "fp8", "fp8_block", "fp8_fnuz", "nf4", "mxfp4" or "nvfp4".
    `group_size` values along K share a scale, or all of K if it is None. Each format has a default.
    `symmetric=False` gives each group of integers a zero as well. No gradient reaches `dense`.

    >>> import jax.numpy as jnp, jax_dotopt
    >>> w = jax_dotopt.quantize(jnp.ones((256, 64), "bfloat16"), "int4", group_size=128)
    >>> w.shape, w.nbytes
    ((256, 64), 8448)
    """
    round_ = choose_rounding("quantize", format, FORMAT_NAMES, symmetric=symmetric)
    check_dense("quantize", dense)
    if format == "int2" and dense.shape[-2] % 4:
        raise ValueError(
            f'quantize: dense has K={dense.shape[-2]}, but "int2" packs four rows into a byte;'
            " pad K to a multiple of 4."
        )
    size = choose_group_size("quantize", group_size, format)
    blocks = Blocks.over(dense.shape, size, size if RECIPES[format].has_square_blocks else 1)
    return keeping_sharding(_compiled(round_, blocks), dense)


@functools.cache
def _compiled(round_: Round, blocks: Blocks) -> Callable[[Any], Weight]:
    """As one program, in which XLA need not write out the float32 intermediates."""

    def quantize(dense: jax.Array) -> Weight:
        return round_(lax.stop_gradient(dense), blocks)

    return jax.jit(quantize)
