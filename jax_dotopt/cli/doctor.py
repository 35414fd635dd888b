"""`jax-dotopt doctor`: whether the flag will work here, and what to do if it will not."""

import contextlib
import enum
import os
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import metadata

import jax

import jax_dotopt
from jax_dotopt import config
from jax_dotopt.cli.checks import Reference, fused_calls
from jax_dotopt.cli.comparison import has_gpu
from jax_dotopt.cli.programs import Format, Layer, random_activations
from jax_dotopt.cli.self_test import TRIALS, Trial
from jax_dotopt.ir.region import Refusal
from jax_dotopt.plan.target import Target, named_target
from jax_dotopt.rewrite import hook
from jax_dotopt.runtime import cache, compiler, device

_REINSTALL = "Reinstall the package: pip install --force-reinstall --no-deps . (in its source)"
_INSTALL_CUDA = "pip install 'jax[cuda13]' (or cuda12, to match the driver)"
_CHOOSE_CACHE = "Set JAX_DOTOPT_CACHE_DIR to a folder of your own."
_UNEXPLAINED = "If one comes with no advice, please report this output as a bug."
_REPORT = "Fix any problem above. If there is none, please report this output as a bug."


class Status(enum.StrEnum):
    OK = "ok"
    NOTE = "note"  # programs run and are right, but gain less than they could
    PROBLEM = "PROBLEM"


@dataclass(frozen=True)
class Finding:
    status: Status
    text: str
    advice: str = ""


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], Finding]
    advice_if_it_raises: str


def doctor() -> int:
    problems = 0
    for check in _checks():
        try:
            finding = check.run()
        except Exception as error:  # noqa: BLE001 - a broken installation can raise anything
            finding = Finding(
                Status.PROBLEM, f"{type(error).__name__}: {error}", check.advice_if_it_raises
            )
        print(f"{finding.status:8}{check.name:13}{finding.text}", flush=True)
        if finding.advice:
            print(f"{'':21}{finding.advice}")
        problems += finding.status is Status.PROBLEM
    print(f"\nProblems found: {problems}. {_UNEXPLAINED}" if problems else "\nNo problems found.")
    return 1 if problems else 0


def installed_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _versions() -> Finding:
    packages = (f"{name} {installed_version(name)}" for name in ("jax-dotopt", "jax", "jaxlib"))
    return Finding(Status.OK, f"{', '.join(packages)}, Python {platform.python_version()}")


def _hook() -> Finding:
    if problem := hook.hook_problem():
        return Finding(Status.PROBLEM, problem, "Upgrade jax-dotopt, or go back to an older JAX.")
    return Finding(Status.OK, "this JAX's lowering can be wrapped")


def _entry_point() -> Finding:
    for entry in metadata.entry_points(group="jax_plugins"):
        if entry.module.startswith("jax_dotopt."):
            entry.load()
            return Finding(Status.OK, f"JAX loads {entry.module}, so JAX_DOTOPT=1 needs no import")
    return Finding(
        Status.PROBLEM,
        "JAX does not know of the plugin, so JAX_DOTOPT=1 alone does nothing",
        "Install the package with pip; having its folder on PYTHONPATH is not enough.",
    )


def _launcher() -> Finding:
    from jax_dotopt.runtime import launcher  # the compiled extension, which may be what is broken

    for name in hook.PLATFORMS:
        launcher.register(name)
    return Finding(Status.OK, f"registered as {launcher.CALL_TARGET}")


def _compiler() -> Finding:
    target = _gpu_target() or named_target("sm_90")
    try:
        return Finding(Status.OK, compiler.compiler_version(target.architecture))
    except compiler.CompilerUnavailableError as error:
        if target.is_amd:
            return Finding(Status.PROBLEM, str(error))
        if has_gpu():
            return Finding(Status.PROBLEM, str(error), f"NVRTC comes with {_INSTALL_CUDA}.")
        return Finding(Status.NOTE, str(error), "Only a GPU needs it.")


def _cache() -> Finding:
    directory = cache.cache_directory().absolute()
    nearest = next(path for path in (directory, *directory.parents) if path.exists())
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return Finding(Status.OK, str(directory))
    return Finding(
        Status.NOTE,
        f"{directory} cannot be written, so every process compiles its kernels again",
        _CHOOSE_CACHE,
    )


def _device() -> Finding:
    if not has_gpu():
        return Finding(
            Status.NOTE,
            f"JAX sees no GPU, so programs run as written on the {jax.default_backend().upper()}",
            f"If there is one, check JAX_PLATFORMS and {_INSTALL_CUDA}.",
        )
    gpu = jax.local_devices()[0]
    if not device.device_platform(gpu):
        return Finding(Status.NOTE, f"{gpu.device_kind} has no kernels: every dot stays with XLA")
    target = device.device_target(gpu)
    return Finding(
        Status.OK,
        f"{gpu.device_kind}: {target.name}, {target.cores} cores, "
        f"driver for {device.driver_version(gpu)}",
    )


def _gpu_target() -> Target | None:
    with contextlib.suppress(RuntimeError):  # `_device` reports it
        if device.device_platform(gpu := jax.local_devices()[0]):
            return device.device_target(gpu)
    return None


def _support(target: Target) -> Finding:
    if not target.has_kernels:
        return Finding(Status.NOTE, f"{target.name} has no kernels: every dot stays with XLA")
    target = target.standing_in_for(config.current_overrides().plans_for)
    name = f"{target.name} (on {target.runs_on})" if target.runs_on else target.name
    if target.is_proven:
        return Finding(Status.OK, f"the kernels for {name} are tested on hardware")
    return Finding(
        Status.NOTE,
        f"the kernels for {name} are not tested on hardware, so each is checked at first use",
    )


def _settings() -> Finding:
    # Each of these raises, with advice, on a value that the plugin would only warn about.
    config.environment_switch("JAX_DOTOPT")
    config.environment_switch("JAX_DOTOPT_LOG")
    config.environment_switch("JAX_DOTOPT_SKIP_CHECK")
    if target := config.target_name():
        named_target(target)
    flag = "the flag is on" if config.is_enabled() else "the flag is off (JAX_DOTOPT=1 turns it on)"
    variables = [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith("JAX_DOTOPT")]
    return Finding(Status.OK, "; ".join([flag, *variables]))


def _self_test() -> Finding:
    layer = Layer(Format.INT4, k=1024, n=1024)
    x, weights = random_activations(16, layer.k), layer.random_weights()
    with jax_dotopt.enabled(True), config.overrides(force=True):
        (plan,) = jax_dotopt.explain(layer.dot, x, weights).dots
        program = jax.jit(layer.dot).lower(x, weights).compile()
    error = Reference(layer.dot, x, weights).check(program(x, weights), x, weights)
    if fused_calls(program):
        return Finding(Status.OK, f"an int4 dot ran on {plan.kernel}, with error {error:.1e}")
    if has_gpu() and plan.fused:
        return Finding(Status.PROBLEM, "an int4 dot was planned, but stayed with XLA", _REPORT)
    text = f"an int4 dot ran on the reference path, with error {error:.1e}"
    if plan.code and _compiler().status is Status.OK:
        text += f"; {compiler.compile_kernel(plan.code).name} compiles"
    return Finding(Status.OK, text)


def _family(trial: Callable[[], Trial]) -> Finding:
    try:
        return Finding(Status.OK, trial().run())
    except Refusal as refusal:
        return Finding(Status.NOTE, f"stays with XLA: {refusal}")


def _checks() -> Iterator[Check]:
    yield from _INSTALLATION
    if target := _gpu_target():
        yield Check("support", partial(_support, target), _REPORT)
    if target and target.has_kernels:
        yield from (Check(name, partial(_family, trial), "") for name, trial in TRIALS.items())
    else:
        yield Check("self-test", _self_test, _REPORT)


_INSTALLATION = (
    Check("versions", _versions, _REINSTALL),
    Check("hook", _hook, _REPORT),
    Check("entry point", _entry_point, _REINSTALL),
    Check("launcher", _launcher, _REINSTALL),
    Check("compiler", _compiler, f"Reinstall NVRTC: {_INSTALL_CUDA}."),
    Check("cache", _cache, _CHOOSE_CACHE),
    Check("device", _device, "Check that nvidia-smi works, and that JAX_PLATFORMS is right."),
    Check("settings", _settings, "Correct or unset that JAX_DOTOPT variable."),
)
