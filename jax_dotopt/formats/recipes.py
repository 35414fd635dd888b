"""The formats that can be asked for by name, and the checks on such a request."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_dotopt.formats import rounding
from jax_dotopt.formats.base import VALUE_DTYPES, Blocks
from jax_dotopt.ops.weight import Weight

Round = Callable[[jax.Array, Blocks], Weight]


class _Recipe(NamedTuple):
    group_size: int | None
    symmetric: Round
    with_zeros: Round | None = None
    has_fixed_groups: bool = False
    has_square_blocks: bool = False


def _integers(bits: int, group_size: int | None) -> _Recipe:
    roundings = (rounding.to_integers, rounding.to_integers_with_zeros)
    symmetric, with_zeros = (partial(each, bits=bits) for each in roundings)
    return _Recipe(group_size, symmetric, with_zeros)


RECIPES = {
    "int8": _integers(8, None),
    "int4": _integers(4, 128),
    "int2": _integers(2, 64),
    "fp8": _Recipe(None, rounding.to_fp8),
    "fp8_block": _Recipe(128, rounding.to_fp8, has_square_blocks=True),
    "fp8_fnuz": _Recipe(None, partial(rounding.to_fp8, dtype="float8_e4m3fnuz")),
    "nf4": _Recipe(64, rounding.to_nf4),
    "mxfp4": _Recipe(32, rounding.to_mxfp4, has_fixed_groups=True),
    "nvfp4": _Recipe(16, rounding.to_nvfp4, has_fixed_groups=True),
}


def choose_rounding(caller: str, name: Any, offered: tuple[str, ...], *, symmetric: bool) -> Round:
    if not isinstance(name, str) or name not in offered:
        problem = "not supported" if isinstance(name, str) and name in RECIPES else "unknown"
        raise ValueError(f"{caller}: format={name!r} is {problem}; use one of {offered}.")
    round_ = RECIPES[name].symmetric if symmetric else RECIPES[name].with_zeros
    if round_ is None:
        raise ValueError(
            f'{caller}: symmetric=False is not supported for "{name}", which has no zeros;'
            " omit symmetric, or use an integer format."
        )
    return round_


def choose_group_size(caller: str, asked: Any, name: str) -> int | None:
    recipe = RECIPES[name]
    if asked is ...:
        return recipe.group_size
    if recipe.has_fixed_groups and asked != recipe.group_size:
        raise ValueError(
            f'{caller}: group_size={asked!r} is not supported for "{name}", whose blocks hold'
            f" {recipe.group_size} values; omit group_size."
        )
    if asked is None:
        return None
    if not isinstance(asked, Integral) or isinstance(asked, bool) or int(asked) < 1:
        raise ValueError(
            f"{caller}: group_size={asked!r} is not a positive integer; pass a multiple of 16,"
            " or None for one group over all of K."
        )
    return int(asked)


def check_dense(caller: str, dense: Any) -> None:
    if not isinstance(dense, jax.Array | np.ndarray):
        advice = "call its dequantize() first" if isinstance(dense, Weight) else "pass one array"
        raise TypeError(f"{caller}: dense is a {type(dense).__name__}, not an array; {advice}.")
    if dense.dtype.name not in VALUE_DTYPES:
        raise TypeError(
            f"{caller}: dense has dtype {dense.dtype}; convert it to one of {VALUE_DTYPES}."
        )
    if dense.ndim < 2 or 0 in dense.shape[-2:]:
        raise ValueError(
            f"{caller}: dense has shape {dense.shape}; pass [..., K, N] with K and N at least 1."
        )
