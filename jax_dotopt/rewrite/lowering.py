"""What the flag does to a program that is being lowered."""

import sys
from functools import partial
from typing import Any

import jax

from jax_dotopt import config
from jax_dotopt.plan.target import Target, named_target
from jax_dotopt.rewrite import hook
from jax_dotopt.rewrite.scope import Scope
from jax_dotopt.rewrite.self_check.checker import check_dots
from jax_dotopt.rewrite.shardings import no_survey
from jax_dotopt.rewrite.survey import Lower, Surveyor
from jax_dotopt.rewrite.walk import Rewriter
from jax_dotopt.runtime import launcher
from jax_dotopt.runtime.compiler import compile_kernels
from jax_dotopt.runtime.device import device_platform, device_target, target_platform

_DEFAULT_TARGETS = {None: "sm_90", "cuda": "sm_90", "rocm": "gfx942"}


def default_target(platform: str | None = None, backend: Any = None) -> Target:
    """JAX_DOTOPT_TARGET, else the local GPUs, else an H100 or MI300X. None is either platform."""
    if name := config.target_name():
        target = named_target(name)
        if platform not in (None, target_platform(target)):
            raise ValueError(
                f"JAX_DOTOPT_TARGET={name} names a GPU for {target_platform(target)}, but the "
                f"program is lowered for {platform}; change or unset it."
            )
        return target
    devices = backend.local_devices() if backend is not None else jax.local_devices()
    wanted = (platform,) if platform else hook.PLATFORMS
    gpus = [device for device in devices if device_platform(device) in wanted]
    if not gpus:
        return named_target(_DEFAULT_TARGETS[platform])
    # JAX lowers a program once, whichever of the devices it then runs on.
    if len({(gpu.device_kind, gpu.compute_capability) for gpu in gpus}) > 1:
        return Target("a mix of different GPUs")
    return device_target(gpus[0])


def rewrite_program(
    jaxpr: Any, platform: str, backend: Any, scope: Scope, lower: Lower | None = None
) -> Any:
    """The jaxpr to lower in place of `jaxpr`, with its kernels compiled."""
    target = default_target(platform, backend)
    surveyor = Surveyor(jaxpr, scope, target, lower) if lower else None
    check = partial(check_dots, backend)
    rewriter = Rewriter(target, config.current_overrides(), surveyor or no_survey, check)
    rewritten = rewriter.rewrite(jaxpr, scope)
    report = rewriter.report
    if sources := [source for dot in report.dots for source in dot.sources]:
        launcher.register(platform)
        compile_kernels(sources)
    if report.dots and config.environment_switch("JAX_DOTOPT_LOG"):
        print(report, file=sys.stderr)
    return surveyor.with_results_pinned(rewritten) if surveyor else rewritten


def rewrite_call(jaxpr: Any, platform: str, backend: Any, axis_context: Any) -> Any:
    """The body of one `dot` or `fuse`, where JAX's lowering could not be hooked."""
    scope = Scope.of(axis_context)
    try:
        return rewrite_program(jaxpr, platform, backend, scope)
    except Exception as error:  # noqa: BLE001 - XLA can run the call as it is written
        hook.warn_once(f"{type(error).__name__}: {error}")
        return jaxpr
