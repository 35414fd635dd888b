"""Has the check of new kernels take the CPU for a GPU that no test has run on."""

import contextlib
from types import SimpleNamespace
from unittest import mock

from jax_dotopt.plan.target import named_target
from jax_dotopt.rewrite import hook
from jax_dotopt.rewrite.self_check import checker


@contextlib.contextmanager
def unproven_gpu(cache_directory, *, attached=True, **changes):
    """Whatever the plans' own target is. `changes` replace more of the checker's names."""
    target, checking_device = named_target("sm_80"), checker._checking_device
    stand_ins = {
        "_checking_device": lambda backend, _: checking_device(backend, target),
        "device_platform": lambda _: "cuda" if attached else None,
        "device_target": lambda _: target,
        "driver_version": lambda _: "CUDA 13.0",
        "compile_kernels": lambda sources: [SimpleNamespace(key=each.name) for each in sources],
    }
    hook.warn_once.cache_clear()
    with (
        mock.patch.multiple(checker, **stand_ins | changes),
        mock.patch.dict("os.environ", JAX_DOTOPT_CACHE_DIR=str(cache_directory)),
    ):
        yield
