"""Decides whether kernels may be used: by their target, by a kept verdict, or by trying them."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax

from jax_dotopt import config
from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.ir.region import Refusal
from jax_dotopt.plan.padding import PaddingPlan
from jax_dotopt.plan.planner import Plan
from jax_dotopt.plan.steps import Step
from jax_dotopt.plan.target import Target
from jax_dotopt.rewrite import hook
from jax_dotopt.rewrite.self_check.device import KernelFaultError, apart
from jax_dotopt.rewrite.self_check.dots import try_dot
from jax_dotopt.rewrite.self_check.padding import Plain, try_padding
from jax_dotopt.runtime import launcher, verdicts
from jax_dotopt.runtime.compiler import compile_kernels
from jax_dotopt.runtime.device import (
    device_platform,
    device_target,
    driver_version,
    target_platform,
)

SKIP_VARIABLE = "JAX_DOTOPT_SKIP_CHECK"
_EDITION = 1  # Raise this when old verdicts should not stand.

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

    target: Target
    sources: Sequence[KernelSource]
    steps: Sequence[Step]
    attempt: Callable[[Any], None]  # on a device; raises KernelFaultError

    def objection(self, device: Any, *, afresh: bool) -> str:
        name = self.sources[0].name
        try:
            launcher.register(target_platform(device_target(device)))
            codes = [code.key for code in compile_kernels(self.sources)]
            facts = (_EDITION, codes, self.steps, device.device_kind, driver_version(device))
            check = partial(self._fault, device)
            fault = apart(partial(verdicts.fault_of, facts, check, afresh=afresh))
        except Exception as error:  # noqa: BLE001 - only this call has to stay with XLA
            return f"{name} could not be checked: {type(error).__name__}: {error}"
        return fault and f"{name} failed its check on this {device.device_kind}: {fault}"

    def _fault(self, device: Any) -> str:
        try:
            self.attempt(device)
        except KernelFaultError as fault:
            return str(fault)
        return ""


@dataclass(frozen=True)
class Checker:
    """For what is lowered for one backend. Its methods warn and raise Refusal, or do nothing."""

    backend: Any

    def check_dot(self, plan: Plan, sources: Sequence[KernelSource]) -> None:
        steps = plan.steps([source.name for source in sources])
        self._check("a dot", _Subject(plan.layout.target, sources, steps, partial(try_dot, plan)))

    def check_padding(
        self, plan: PaddingPlan, target: Target, source: KernelSource, plain: Plain, operands: Any
    ) -> None:
        attempt = partial(try_padding, plan, source, plain, operands)
        self._check("padding", _Subject(target, [source], plan.steps, attempt))

    def _check(self, work: str, subject: _Subject) -> None:
        target, afresh = subject.target, _is_afresh.get()
        if not afresh and (target.is_proven or config.environment_switch(SKIP_VARIABLE)):
            return
        # Hosts have to lower the same program, and one host's check may fail alone.
        is_alone = not jax.distributed.is_initialized() or jax.process_count(self.backend) == 1
        if is_alone and (device := _attached_device(self.backend, target)):
            reason = subject.objection(device, afresh=afresh)
        elif config.current_overrides().force:
            return
        else:
            obstacle = "no such GPU is attached" if is_alone else "there are several processes"
            reason = (
                f"kernels for {target.name} are checked on the device before use, but {obstacle}"
                f" ({SKIP_VARIABLE}=1 uses them unchecked)"
            )
        if reason:
            hook.warn_once(reason, work)
            raise Refusal(reason)


def _attached_device(backend: Any, target: Target) -> Any:
    """A local GPU that runs the target's code, or None."""
    devices = jax.local_devices() if backend is None else backend.local_devices()
    gpu = next((device for device in devices if device_platform(device)), None)
    is_it = gpu and device_target(gpu).name == (target.runs_on or target.name)
    return gpu if is_it else None
