"""Wraps JAX's lowering of a whole program. This is the only module that uses `jax._src`.

Lowering comes after `grad` and `vmap`, so the rewrite needs no rules for them.
"""

import contextvars
import functools
import importlib
import inspect
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from jax_dotopt import config
from jax_dotopt.rewrite.nesting import nested_equations

_MODULE, _FUNCTION = "jax._src.interpreters.mlir", "lower_jaxpr_to_module"
_KEYWORDS = {"platforms", "backend", "axis_context", "lowering_parameters", "num_const_args"}
PLATFORMS = ("cuda", "rocm")

_installing = threading.Lock()
_is_lowering = contextvars.ContextVar("is_lowering", default=False)
_is_suspended = contextvars.ContextVar("is_suspended", default=False)


def hook_problem() -> str | None:
    """Why this JAX cannot be hooked, if it cannot."""
    try:
        function = getattr(importlib.import_module(_MODULE), _FUNCTION)
    except (ImportError, AttributeError):
        return f"this JAX has no {_MODULE}.{_FUNCTION}"
    parameters = list(inspect.signature(function).parameters)
    if parameters[:2] != ["module_name", "jaxpr"] or not _KEYWORDS.issubset(parameters):
        return f"this JAX's {_FUNCTION} has an unknown signature"
    return None


def install() -> None:
    with _installing:
        _install_once()


def install_for_calls() -> None:
    """`dot` and `fuse` work without the hook, but with it they see their whole program."""
    if hook_problem() is None:
        install()


def is_lowering() -> bool:
    """Whether this thread is lowering a program that the hook has dealt with."""
    return _is_lowering.get()


def is_portable(platforms: Sequence[str], lowering_parameters: Any) -> bool:
    """Whether a program can have no kernels, as it must run on several platforms or without us."""
    return len(platforms) > 1 or bool(lowering_parameters.for_export)


def without_rewriting(lower: Callable[[], Any]) -> Any:
    """Call `lower`, and have it lower every dot as it is written."""
    context = contextvars.copy_context()
    context.run(_is_suspended.set, True)
    context.run(_is_lowering.set, True)
    return context.run(lower)


@functools.cache
def _install_once() -> None:
    if problem := hook_problem():
        warn_once(problem)
        return
    module = importlib.import_module(_MODULE)
    setattr(module, _FUNCTION, _wrap(getattr(module, _FUNCTION)))


@functools.cache
def warn_once(cause: str, work: str = "dots") -> None:
    warnings.warn(f"jax_dotopt is leaving {work} to XLA: {cause}", RuntimeWarning, stacklevel=2)


def _wrap(lower: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(lower)
    def lower_rewritten(module_name: str, jaxpr: Any, **options: Any) -> Any:
        if _is_suspended.get() or not (config.is_enabled() or _holds_a_fusing_call(jaxpr)):
            return lower(module_name, jaxpr, **options)
        return contextvars.copy_context().run(rewrite_and_lower, module_name, jaxpr, options)

    def rewrite_and_lower(module_name: str, jaxpr: Any, options: dict[str, Any]) -> Any:
        _is_lowering.set(True)

        def lower_instead(changed: Any) -> Any:
            if changed is not jaxpr and options["num_const_args"]:
                changed = _keep_constant_order(jaxpr, changed)
            return lower(module_name, changed, **options)

        try:
            return lower_instead(_rewrite(jaxpr, options, lambda copy: lower_instead(copy).module))
        except Exception as error:  # noqa: BLE001 - the flag must never break a program
            cause = f"{type(error).__name__}: {error}"
        # A fault of the program's own is raised here, as it would be with the flag off.
        lowered = lower(module_name, jaxpr, **options)
        warn_once(cause)
        return lowered

    return lower_rewritten


def _holds_a_fusing_call(jaxpr: Any) -> bool:
    return any(eqn.primitive.name == config.FUSING_CALL for eqn in nested_equations(jaxpr))


def _rewrite(jaxpr: Any, options: dict[str, Any], lower: Callable[[Any], Any]) -> Any:
    from jax._src.xla_bridge import canonicalize_platform

    platforms = tuple(map(canonicalize_platform, options["platforms"]))  # a mesh may say "gpu"
    if platforms[0] not in PLATFORMS or is_portable(platforms, options["lowering_parameters"]):
        return jaxpr
    # Any other context is that of a custom partitioner, which lowers one shard's body.
    if not hasattr(options["axis_context"], "num_devices"):
        return jaxpr
    # Imported late, so that a program that never lowers for a GPU does not pay for it.
    from jax_dotopt.rewrite.lowering import rewrite_program
    from jax_dotopt.rewrite.scope import Scope

    is_sharded = options["axis_context"].num_devices > 1
    scope = Scope(is_sharded=is_sharded, fuses_all=config.is_enabled())
    return rewrite_program(jaxpr, platforms[0], options["backend"], scope, lower)


def _keep_constant_order(original: Any, rewritten: Any) -> Any:
    """JAX passes large constants as arguments, in the order in which it found them in `original`.

    It searches again when it lowers, so the rewritten jaxpr has to lead with them in that order.
    """
    from jax._src.core import Var, jaxpr_const_args

    from jax_dotopt.rewrite.jaxprs import own_constants, with_constants

    hoisted = jaxpr_const_args(original)
    leading = {Var(aval): value for value, aval in hoisted}
    ordered = with_constants(rewritten.jaxpr, leading | own_constants(rewritten))
    if [id(value) for value, _ in jaxpr_const_args(ordered)] != [id(value) for value, _ in hoisted]:
        raise RuntimeError("this JAX passes closed-over constants in an order that fusing changes")
    return ordered


def unspecified_sharding() -> Any:
    return importlib.import_module("jax._src.sharding_impls").UNSPECIFIED


@functools.lru_cache(maxsize=256)
def flat_tree(*sizes: int) -> Any:
    """How a scan groups its operands or results, from JAX 0.11."""
    trees = importlib.import_module("jax._src.flattree")
    return trees.pack(tuple(map(trees.nones, sizes)))
