"""Fused quantised matmuls for unmodified JAX programs."""

from typing import TYPE_CHECKING, Any

from jax_dotopt.rewrite import flag as _flag
from jax_dotopt.rewrite.flag import disable, enable, enabled

if TYPE_CHECKING:
    from jax_dotopt.rewrite.explain import explain

__all__ = ["disable", "enable", "enabled", "explain"]


def __getattr__(name: str) -> Any:
    # JAX imports this package in every process, so the compiler is loaded only when it is used.
    if name == "explain":
        from jax_dotopt.rewrite.explain import explain

        return explain
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_flag.read_environment()
_flag.define_absl_flag()
