"""The flag and the settings."""

import os
from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import jax

FUSING_CALL = "dotopt_call"  # the primitive that asks for fusion whatever the flag says
RAGGED_DOT = "dotopt_ragged_dot"  # the one behind `ragged_dot`
KEPT_PLACES = "dotopt_kept_places"  # the one that declares a matrix to be 2:4 sparse

RESULT_ORDERS = ("row-major", "column-major")

_WORDS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("", "0", "false", "no", "off"), False),
}


@dataclass(frozen=True)
class Overrides:
    """Switches for experiments and tests. They change speed, never what is computed."""

    swap: bool = True
    swizzle: bool = True
    siblings: bool = True  # dots that share their activation may be one launch
    force: bool = False  # fuse even where the cost model prefers XLA
    tiling: Hashable = None  # a plan.tiling.Tiling, in place of the cost model's
    plans_for: str | None = None  # another GPU, such as "sm_80", whose kernels are to run here
    result_order: str | None = None  # of an MFMA, in place of the one that makes stores vectors

    def __post_init__(self) -> None:
        if self.result_order not in (None, *RESULT_ORDERS):
            raise ValueError(f"result_order={self.result_order!r} is not one of {RESULT_ORDERS}.")


# These are part of jit's cache keys, so changing them never serves code lowered under old values.
flag = jax.make_user_context(False)
_overrides = jax.make_user_context(Overrides())


def is_enabled() -> bool:
    return bool(flag.value)


def current_overrides() -> Overrides:
    value: Overrides = _overrides.value
    return value


def overrides(**changes: Any) -> AbstractContextManager[None]:
    """Change fields of Overrides for what is lowered inside the `with` block."""
    context: AbstractContextManager[None] = _overrides(replace(current_overrides(), **changes))
    return context


def environment_switch(name: str) -> bool:
    word = os.environ.get(name, "")
    if word.strip().lower() not in _WORDS:
        raise ValueError(f"{name}={word!r} is neither on nor off; set it to 1 or 0.")
    return _WORDS[word.strip().lower()]


def target_name() -> str | None:
    return os.environ.get("JAX_DOTOPT_TARGET") or None
