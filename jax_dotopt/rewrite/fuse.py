"""The rewrite for one function, and what `dot` and `fuse` become on a GPU."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters import mlir

from jax_dotopt.ops.call import as_written, call, call_p
from jax_dotopt.rewrite import hook


def fuse(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` with its dots fused as the flag would fuse them. As for `jit`, it takes arrays.

    >>> import jax.numpy as jnp, jax_dotopt
    >>> layer = jax_dotopt.fuse(lambda x, codes: x @ codes.astype(x.dtype))
    >>> layer(jnp.ones((2, 64), "bfloat16"), jnp.ones((64, 128), "int4")).shape
    (2, 128)
    """

    @functools.wraps(fn)
    def fused(*args: Any, **kwargs: Any) -> Any:
        return call(lambda args, kwargs: fn(*args, **kwargs), args, kwargs)

    return jax.jit(fused, inline=True)


def _lower(ctx: mlir.LoweringRuleContext, *operands: Any, jaxpr: Any) -> Any:
    """With the hook, the call has been rewritten as part of its program, which shows more."""
    module = ctx.module_context
    if not (hook.is_lowering() or hook.is_portable(module.platforms, module.lowering_parameters)):
        from jax_dotopt.rewrite.lowering import rewrite_call

        jaxpr = rewrite_call(jaxpr, module.platforms[0], module.backend, module.axis_context)
    return mlir.lower_fun(as_written)(ctx, *operands, jaxpr=jaxpr)


for _platform in hook.PLATFORMS:
    mlir.register_lowering(call_p, _lower, platform=_platform)
hook.install_for_calls()
