"""The measured limits of the GPU: how fast it reads a weight, and how fast cuBLAS multiplies."""

import math
import struct
from pathlib import Path

import jax
import jax.numpy as jnp

from benchmarks.entry import Entry, lower_chain, starter
from benchmarks.flagged import flag_off
from jax_dotopt.cli import timing
from jax_dotopt.cli.programs import Arrays, Format, Layer, Order
from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.ops.weight import stored_bytes
from jax_dotopt.plan.steps import Address, Launch, Scalar
from jax_dotopt.runtime import compiler, device, launcher

_THREADS = 256
_LOADS_PER_THREAD = 4
_VECTOR_BYTES = 16
_SQUARE = Layer(Format.BF16, 8192, 8192, Order.NK)
_LONG_READ = Layer(Format.BF16, 16384, 32768)  # so that a kernel's start and end are lost in it


def read_kernel(target_name: str) -> KernelSource:
    constants = f"constexpr int kThreads = {_THREADS}, kLoadsPerThread = {_LOADS_PER_THREAD};\n"
    text = Path(__file__).with_name("read_floor.cu").read_text(encoding="utf-8")
    return KernelSource("read_floor", constants + text, target_name)


def read_launch(weights: Arrays) -> Launch:
    """Reads the weights of a call whose operands are (x, *weights), and that has one result."""
    values, scales = (stored_bytes(part) // _VECTOR_BYTES for part in (weights[0], weights[1:]))
    return Launch(
        kernel="read_floor",
        grid=(math.ceil((values + scales) / (_THREADS * _LOADS_PER_THREAD)), 1, 1),
        block=(_THREADS, 1, 1),
        arguments=(
            Address(1),
            Scalar(struct.pack("=q", values)),
            Address(len(weights)),
            Scalar(struct.pack("=q", scales)),
            Address(len(weights) + 1),
        ),
    )


def reading_dot(target_name: str) -> timing.Dot:
    """Stands in for a dot, and only reads its weights. It takes x in order to wait its turn."""
    launcher.register("cuda")
    code = compiler.compile_kernel(read_kernel(target_name))
    call = jax.ffi.ffi_call(launcher.CALL_TARGET, jax.ShapeDtypeStruct((1, 1), jnp.float32))

    def read(x: jax.Array, weights: Arrays) -> jax.Array:
        attributes = launcher.call_attributes([read_launch(weights)], [code], carry_code=True)
        return call(x, *weights, **attributes)

    return read


def plain_read(layer: Layer, m: int) -> Entry:
    target = device.device_target(jax.local_devices()[0])
    chain = timing.compile_chain(lower_chain(reading_dot(target.name), layer, m))
    return Entry(starter(chain, layer, m), computes_dot=False)


def cublas_flops_per_second() -> float:
    product = flag_off(_SQUARE, _SQUARE.k, xla_gpu_enable_triton_gemm=False)
    return _SQUARE.flops(_SQUARE.k) / _best_seconds(product)


def read_bytes_per_second() -> float:
    _, weights = _LONG_READ.abstract_arguments(1)
    return stored_bytes(weights) / _best_seconds(plain_read(_LONG_READ, 1))


def _best_seconds(entry: Entry) -> float:
    """The best round, since a floor must not be flattered by throttling."""
    (measured,) = timing.interleave({"floor": entry.start()}).values()
    return min(measured.samples) * 1e-6
