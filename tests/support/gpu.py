"""Runs a function with the flag on, and proves that the project's kernel computed its result."""

import jax
import jax.numpy as jnp
import numpy as np

import jax_dotopt
from jax_dotopt.runtime.launcher import launch_count


def compile_fused(fn, *arguments):
    """A function that runs `fn` into a poisoned buffer, so that an unwritten element shows."""
    report = jax_dotopt.explain(fn, *arguments)
    assert report.dots, "there is no dot to fuse"
    assert all(dot.fused for dot in report.dots), report
    kernels = {dot.kernel for dot in report.dots}
    result = jax.eval_shape(fn, *arguments)
    into = jax.jit(lambda _, *values: fn(*values), donate_argnums=0, keep_unused=True)
    with jax_dotopt.enabled(True):
        compiled = into.lower(result, *arguments).compile()
    before = {kernel: launch_count(kernel) for kernel in kernels}

    def run(*values):
        poison = np.nan if jnp.issubdtype(result.dtype, jnp.floating) else 0x55
        poisoned = jax.device_put(np.full(result.shape, poison, result.dtype))
        computed = compiled(poisoned, *values).block_until_ready()
        assert all(launch_count(kernel) > before[kernel] for kernel in kernels)
        return computed

    return run


def run_fused(fn, *arguments):
    return compile_fused(fn, *arguments)(*arguments)
