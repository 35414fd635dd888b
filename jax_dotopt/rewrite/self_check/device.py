"""Runs kernels on raw bytes, apart from whatever JAX is tracing or lowering."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_dotopt.ir.evaluate import Values
from jax_dotopt.ir.integers import ceil_div
from jax_dotopt.rewrite import hook
from jax_dotopt.rewrite.self_check.inputs import Repeating
from jax_dotopt.runtime.verdicts import CrashError, Launching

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


@dataclass(frozen=True)
class Runner:
    device: Any
    launching: Launching

    def run_twice(
        self, launch: Callable[..., Sequence[jax.Array]], inputs: Sequence[Repeating], scratch: int
    ) -> list[list[jax.Array]]:
        """The results of `launch`, written over each of two poisons. They stay on the device."""
        types = list(jax.eval_shape(launch, *(byte_array(each.size, 8) for each in inputs)))
        self._check_room(scratch + sum(each.size for each in (*inputs, *types, *types)))
        arrays = self._on_device(inputs)

        def overwrite(_: Any, *operands: jax.Array) -> Any:
            results = list(launch(*operands))
            return results, results[0][:1]

        into = jax.jit(overwrite, donate_argnums=0, keep_unused=True)
        program = hook.without_rewriting(into.trace(types, *arrays).lower).compile()

        def run(poison: int) -> list[jax.Array]:
            period = np.array([poison], np.uint8)
            buffers = self._on_device([Repeating(period, each.size) for each in types])
            with self.launching():
                try:
                    results, first_byte = program(buffers, *arrays)
                    jax.device_get(first_byte)  # a fault shows in a copy at the latest
                except (jax.errors.JaxRuntimeError, ValueError) as error:
                    if any(words in str(error) for words in _OUT_OF_MEMORY):
                        raise
                    raise CrashError(error) from error
            return list(results)

        return list(map(run, _POISONS))

    def _check_room(self, needed: int) -> None:
        """XLA's allocator would wait for seconds before it gave up."""
        stats = self.device.memory_stats() or {}
        if (limit := stats.get("bytes_limit")) and needed > (free := limit - stats["bytes_in_use"]):
            raise MemoryError(f"it needs {needed:,} bytes of the device, and {free:,} are free")

    def _on_device(self, inputs: Sequence[Repeating]) -> list[jax.Array]:
        """In whole periods, which XLA writes with no temporary. So a buffer may be longer."""
        arrays = jax.device_put([each.period for each in inputs], self.device)
        for place, each in enumerate(inputs):
            if each.size > each.period.size:
                arrays[place] = repeat(arrays[place], ceil_div(each.size, each.period.size))
        return list(jax.block_until_ready(arrays))


@partial(jax.jit, static_argnums=1)
def repeat(period: jax.Array, times: int) -> jax.Array:
    return jnp.broadcast_to(period, (times, period.size)).ravel()


@jax.jit
def differences_and_bytes(first: jax.Array, second: jax.Array, places: Values) -> Any:
    """How many bytes differ, and some of the first's. Large arrays need `jax.enable_x64`."""
    return jnp.count_nonzero(first != second), first[places]
