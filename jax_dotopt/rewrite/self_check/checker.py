"""Decides whether kernels may be used: by their target, by a kept verdict, or by trying them."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax

from jax_dotopt import config
from jax_dotopt.codegen.dot import generate
from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.ir.region import Refusal
from jax_dotopt.plan.padding import Kernel
from jax_dotopt.plan.planner import Plan
from jax_dotopt.plan.steps import Step
from jax_dotopt.plan.target import Target
from jax_dotopt.rewrite import hook
from jax_dotopt.rewrite.self_check.device import KernelFaultError, Runner, apart
from jax_dotopt.rewrite.self_check.dots import InconclusiveError, try_dot
from jax_dotopt.rewrite.self_check.padding import try_padding
from jax_dotopt.runtime import launcher, verdicts
from jax_dotopt.runtime.compiler import CompileError, CompilerUnavailableError, compile_kernels
from jax_dotopt.runtime.device import (
    device_platform,
    device_target,
    driver_version,
    target_platform,
)

SKIP_VARIABLE = "JAX_DOTOPT_SKIP_CHECK"
_EDITION = 2  # Raise this when old verdicts should not stand.

_is_afresh = contextvars.ContextVar("is_afresh", default=False)


@contextlib.contextmanager
def checking_afresh() -> Iterator[None]:
    """Try every kernel that is lowered inside, whatever is known of it or of its target."""
    token = _is_afresh.set(True)
    try:
        yield
    finally:
        _is_afresh.reset(token)


@dataclass(frozen=True)
class _Subject:
    """The kernels of one call."""

    sources: Sequence[KernelSource]
    steps: Sequence[Step]
    attempt: Callable[[Runner], None]  # raises KernelFaultError

    def objection(self, device: Any) -> str:
        try:
            launcher.register(target_platform(device_target(device)))
            gpu = device.device_kind, driver_version(device)
            kernel = _EDITION, [code.key for code in compile_kernels(self.sources)], self.steps
            check = partial(self._fault, device)
            return apart(partial(verdicts.fault_of, gpu, kernel, check, afresh=_is_afresh.get()))
        except Exception as error:  # noqa: BLE001 - only this call has to stay with XLA
            if isinstance(error, InconclusiveError) and config.current_overrides().force:
                return ""
            return f"{self.sources[0].name} could not be checked: {type(error).__name__}: {error}"

    def _fault(self, device: Any, launching: verdicts.Launching) -> str:
        try:
            self.attempt(Runner(device, launching))
        except KernelFaultError as fault:
            return f"{self.sources[0].name} failed its check on this {device.device_kind}: {fault}"
        return ""


def check_dots(backend: Any, plans: Sequence[Plan]) -> list[str]:
    """For each of a program's plans, why it must not be used, or "". It warns of each reason."""

    def subject(plan: Plan) -> _Subject:
        sources = generate(plan)
        steps = plan.steps([source.name for source in sources])
        return _Subject(sources, steps, partial(try_dot, plan))

    return _objections("a dot", backend, plans[0].layout.target, list(map(subject, plans)))


def foresee_obstacles(plans: Sequence[Plan]) -> list[str]:
    """As much of `check_dots` as is known without compiling or running anything."""
    try:
        _checking_device(None, plans[0].layout.target)
    except Refusal as obstacle:
        return [str(obstacle)] * len(plans)
    return [""] * len(plans)


def check_padding(backend: Any, target: Target, kernel: Kernel, source: KernelSource) -> None:
    """Warns and raises Refusal if the kernel must not be used."""
    subject = _Subject([source], (), partial(try_padding, kernel, target, source))
    (reason,) = _objections("padding", backend, target, [subject])
    if reason:
        raise Refusal(reason)


def _objections(work: str, backend: Any, target: Target, subjects: Sequence[_Subject]) -> list[str]:
    reasons = [""] * len(subjects)
    try:
        if device := _checking_device(backend, target):
            # In parallel. A subject that does not compile finds that out again for itself.
            with contextlib.suppress(CompileError, CompilerUnavailableError):
                compile_kernels([source for subject in subjects for source in subject.sources])
            reasons = [subject.objection(device) for subject in subjects]
    except Refusal as obstacle:
        reasons = [str(obstacle)] * len(subjects)
    for reason in filter(None, reasons):
        hook.warn_once(reason, work)
    return reasons


def _checking_device(backend: Any, target: Target) -> Any:
    """None if the target's kernels are used unchecked. Raises Refusal if they cannot be checked."""
    if not _is_afresh.get() and (target.is_proven or config.environment_switch(SKIP_VARIABLE)):
        return None
    # Hosts have to lower the same program, and one host's check may fail alone.
    is_alone = not jax.distributed.is_initialized() or jax.process_count(backend) == 1
    device = _attached_device(backend, target) if is_alone else None
    if device or config.current_overrides().force:
        return device
    obstacle = "no such GPU is attached" if is_alone else "there are several processes"
    raise Refusal(
        f"kernels for {target.name} are checked on the device before use, but {obstacle}"
        f" ({SKIP_VARIABLE}=1 uses them unchecked)"
    )


def _attached_device(backend: Any, target: Target) -> Any:
    """A local GPU that runs the target's code, or None."""
    devices = jax.local_devices() if backend is None else backend.local_devices()
    gpu = next((device for device in devices if device_platform(device)), None)
    is_it = gpu and device_target(gpu).name == target.hardware
    return gpu if is_it else None
