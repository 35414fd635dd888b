"""The `jax_plugins` entry point, which lets JAX_DOTOPT=1 reach a script that never imports us."""

from jax_dotopt import config
from jax_dotopt.rewrite import hook


def initialize() -> None:
    """Called by JAX as it starts its back ends, so nothing here may touch one.

    Importing the package has already read JAX_DOTOPT.
    """
    if config.is_enabled():
        # An executable that is loaded, and never lowered, needs the handler too.
        from jax_dotopt.runtime import launcher

        for platform in hook.PLATFORMS:
            launcher.register(platform)
