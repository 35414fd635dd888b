"""Says what the flag would do, with no GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun
from jax.sharding import AbstractMesh, Mesh, Sharding

from jax_dotopt import config
from jax_dotopt.plan.target import named_target
from jax_dotopt.rewrite import hook
from jax_dotopt.rewrite.lowering import default_target
from jax_dotopt.rewrite.nesting import nested_equations
from jax_dotopt.rewrite.report import Report
from jax_dotopt.rewrite.scope import Scope
from jax_dotopt.rewrite.self_check.checker import foresee_obstacles
from jax_dotopt.rewrite.survey import Surveyor
from jax_dotopt.rewrite.walk import Rewriter
from jax_dotopt.runtime.device import target_platform


def explain(fn: Callable[..., Any], *args: Any, target: str | None = None) -> Report:
    """Report which dots of `fn(*args)` would be fused, and why the others would not.

    The arguments are arrays or `jax.ShapeDtypeStruct`s. Their shardings count. Nothing is run or
    compiled. With a `target`, the report is of what that GPU would do, whatever is attached here.

    >>> import jax, jax.numpy as jnp, jax_dotopt
    >>> x = jax.ShapeDtypeStruct((16, 4096), jnp.bfloat16)
    >>> w = jax.ShapeDtypeStruct((4096, 4096), jnp.int4)
    >>> jax_dotopt.explain(lambda x, w: x @ w.astype(x.dtype), x, w, target="sm_90").dots[0].fused
    True
    """
    chosen = default_target() if target is None else named_target(target)
    jaxpr = jax.make_jaxpr(fn)(*args)
    several = any(_spans_devices(value) for value in (*jax.tree.leaves(args), *jaxpr.consts))
    scope = Scope(is_sharded=several or _names_devices(jaxpr))

    def lower(copy: Any) -> Any:
        traced = jax.jit(jaxpr_as_fun(copy)).trace(*jax.tree.leaves(args))
        try:
            lowered = hook.without_rewriting(traced.lower)
        except Exception:  # noqa: BLE001 - its mesh has no devices, or it has kernels for a GPU
            for_a_gpu = partial(traced.lower, lowering_platforms=(target_platform(chosen),))
            lowered = hook.without_rewriting(for_a_gpu)
        return lowered.compiler_ir()

    surveyor = Surveyor(jaxpr, scope, chosen, lower)
    check = foresee_obstacles if target is None else None
    rewriter = Rewriter(chosen, config.current_overrides(), surveyor, check)
    rewriter.rewrite(jaxpr, scope)
    return rewriter.report


def _spans_devices(value: Any) -> bool:
    sharding = value if isinstance(value, Sharding) else getattr(value, "sharding", None)
    return isinstance(sharding, Sharding) and sharding.num_devices > 1


def _names_devices(jaxpr: Any) -> bool:
    """Whether a sharding or a mesh of several devices appears in the program itself."""
    for eqn in nested_equations(jaxpr):
        values = jax.tree.leaves(eqn.params)
        meshes = [value for value in values if isinstance(value, Mesh | AbstractMesh)]
        if any(mesh.size > 1 for mesh in meshes) or any(map(_spans_devices, values)):
            return True
    return False
