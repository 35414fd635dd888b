"""The ways to turn the rewrite on and off."""

import sys
from contextlib import AbstractContextManager

from jax_dotopt import config
from jax_dotopt.rewrite import hook


def enable() -> None:
    """Fuse the dots of every program that is lowered from now on, in all threads."""
    hook.install()
    config.flag.set_global(True)


def disable() -> None:
    """Leave the dots of every program that is lowered from now on to XLA."""
    config.flag.set_global(False)


def enabled(on: bool = True) -> AbstractContextManager[None]:
    """Set the flag for what this thread lowers inside a `with` block.

    A program is lowered when a jitted function is first called, so the block goes around the call.
    """
    if on:
        hook.install()
    context: AbstractContextManager[None] = config.flag(bool(on))
    return context


def read_environment() -> None:
    try:
        if config.environment_switch("JAX_DOTOPT"):
            enable()
    except ValueError as error:
        hook.warn_once(str(error))


def define_absl_flag() -> None:
    """Add --jax_dotopt for a program that has imported absl. Others are spared its 40 ms."""
    if "absl" not in sys.modules:
        return
    from absl import flags

    class Switch(flags.BooleanFlag):
        def parse(self, argument: str | bool) -> None:  # type: ignore[override]
            super().parse(argument)
            (enable if self.value else disable)()

    description = "Run quantised dots on jax_dotopt's fused kernels."
    flags.DEFINE_flag(Switch("jax_dotopt", config.is_enabled(), description))
