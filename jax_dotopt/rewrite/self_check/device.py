"""Runs kernels on raw bytes, apart from whatever JAX is tracing or lowering."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from jax_dotopt.ir.evaluate import Values
from jax_dotopt.ir.integers import ceil_div
from jax_dotopt.rewrite import hook

_POISONS = (0xFF, 0x55)
_OUT_OF_MEMORY = ("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", "OutOfMemory")

_Result = TypeVar("_Result")


class KernelFaultError(Exception):
    """The kernel is to blame, and trying again would not help."""


def apart(work: Callable[[], _Result]) -> _Result:
    """JAX keeps its trace, its mesh and the settings of `with` blocks for each thread."""

    def with_plain_settings() -> _Result:
        with jax.transfer_guard("allow"), jax.disable_jit(False), jax.debug_nans(False):
            return work()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(with_plain_settings).result()


def byte_array(count: int, bits: int) -> Any:
    """The type of the bytes that hold so many elements."""
    return jax.core.ShapedArray((ceil_div(count * bits, 8),), np.dtype(np.uint8))


def run_on_bytes(
    launch: Callable[..., Sequence[jax.Array]], inputs: Sequence[Values], device: Any
) -> list[Values]:
    """The results of `launch`, which has to write every byte of them, and the same each time."""
    arrays = jax.block_until_ready(jax.device_put(list(inputs), device))
    types = list(jax.eval_shape(launch, *arrays))

    def poisoned(poison: int) -> Any:
        filled = [np.full(each.shape, poison, np.uint8) for each in types]
        return jax.block_until_ready(jax.device_put(filled, device))

    into = jax.jit(lambda _, *each: launch(*each), donate_argnums=0, keep_unused=True)
    program = hook.without_rewriting(into.trace(types, *arrays).lower).compile()

    def run(buffers: Any) -> list[Values]:
        try:
            return [np.array(result) for result in program(buffers, *arrays)]
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if any(words in str(error) for words in _OUT_OF_MEMORY):
                raise
            raise KernelFaultError(f"it did not run ({error})") from error

    first, second = (run(poisoned(poison)) for poison in _POISONS)
    if differing := sum(np.count_nonzero(a != b) for a, b in zip(first, second, strict=True)):
        raise KernelFaultError(f"{differing} bytes of its result are unwritten or not repeatable")
    return first
