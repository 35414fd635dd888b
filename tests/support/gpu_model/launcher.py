"""Issues a list of steps to the model, as ffi/steps.cc does to a GPU."""

import ctypes
import math
import threading
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jax_dotopt.ir.evaluate import stored_bytes
from jax_dotopt.plan.steps import Address, Memset, PointerTable, Scalar, TensorMap
from jax_dotopt.plan.target import named_target
from jax_dotopt.runtime.code_object import CodeObject
from jax_dotopt.runtime.encoding import encode_steps
from support.gpu_model.compiler import compile_kernel, runtime
from support.gpu_model.errors import ModelError
from support.gpu_model.memory import LOADED, READ_BY_TMA, WRITTEN, Memory

_PARAMETER_ALIGNMENT = 64  # as in device/entry.h
_MOST_PARAMETER_BYTES, _MOST_CLUSTER_BLOCKS = 32764, 8
_LARGEST_GRID, _LARGEST_BLOCK = (2**31 - 1, 65535, 65535), (1024, 1024, 64)
_one_at_a_time = threading.Lock()  # the runtime's state is global, and each device has a thread


class Run(NamedTuple):
    results: list[np.ndarray]  # as bytes
    # For each buffer, operands first, a mask of its bytes.
    read_by_tma: list[np.ndarray]
    loaded: list[np.ndarray]  # by ordinary loads
    written: list[np.ndarray]
    # The cycles that shared memory lost to bank conflicts, by "file:line" of the access.
    load_conflicts: Counter
    store_conflicts: Counter


_AddConflicts = ctypes.CFUNCTYPE(None, ctypes.c_bool, ctypes.c_char_p, *[ctypes.c_uint32] * 2)


class _Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("entry", "parameters", "buffers")),
        ("add_conflicts", _AddConflicts),
        *((name, ctypes.c_uint32) for name in ("parameter_bytes", "buffer_count")),
        *((name, ctypes.c_uint32 * 3) for name in ("grid", "block", "cluster")),
        *((name, ctypes.c_uint32) for name in ("lanes", "banks")),
        *((name, ctypes.c_uint32) for name in ("shared_bytes", "registers", "is_dependent")),
        *((name, ctypes.c_uint32) for name in ("seed", "seconds")),
    )


def run_steps(steps, sources, operands, result_bytes, *, seed=0, seconds=120):
    """Buffers are the `operands`, which are arrays, and then a poisoned one for each size.

    `seed` decides the order of warps, lanes, clusters and transfers. A launch may take `seconds`.
    """
    memory = Memory([stored_bytes(np.asarray(operand)) for operand in operands], result_bytes)
    conflicts = Counter(), Counter()

    @_AddConflicts
    def add_conflicts(stores, file, line, cycles):
        conflicts[stores][f"{Path(file.decode()).name}:{line}"] += cycles

    with _one_at_a_time:
        kernels = {source.name: compile_kernel(source) for source in sources}
        codes = [CodeObject(name, b"", "", each.parameter_bytes) for name, each in kernels.items()]
        try:
            encode_steps(steps, codes)  # for its checks of parameters and tensor maps
        except ValueError as error:
            raise ModelError(str(error)) from None
        for step in steps:
            if isinstance(step, Memset):
                memory.fill(step)
            else:
                _launch(step, kernels[step.kernel], memory, add_conflicts, seed, seconds)
    results = [result.copy() for result in memory.results]
    return Run(results, *map(memory.masks, (READ_BY_TMA, LOADED, WRITTEN)), *conflicts)


def _launch(launch, kernel, memory, add_conflicts, seed, seconds):
    _check_shape(launch, kernel)
    parameters = _packed([_argument_bytes(argument, memory) for argument in launch.arguments])
    buffers = memory.table_for_launch()
    description = _Launch(
        entry=ctypes.addressof(kernel.entry),
        parameters=parameters.ctypes.data,
        buffers=buffers.ctypes.data,
        add_conflicts=add_conflicts,
        parameter_bytes=parameters.size,
        buffer_count=len(buffers),
        grid=launch.grid,
        block=launch.block,
        cluster=launch.cluster,
        lanes=64 if kernel.target.startswith("gfx") else 32,
        banks=64 if kernel.target == "gfx950" else 32,
        shared_bytes=launch.shared_bytes,
        registers=kernel.registers,
        is_dependent=launch.dependent,
        seed=seed,
        seconds=seconds,
    )
    if fault := runtime().model_run(ctypes.byref(description)):
        report = kernel.with_source_lines(fault.decode())
        raise ModelError(f"{launch.kernel}, seed {seed}: {report}")


def _check_shape(launch, kernel):
    sizes, limits = (*launch.grid, *launch.block), (*_LARGEST_GRID, *_LARGEST_BLOCK)
    shared_bytes = named_target(kernel.target).shared_bytes
    rules = {
        "a grid and a block within CUDA's limits": all(
            1 <= size <= limit for size, limit in zip(sizes, limits, strict=True)
        ),
        f"at most {kernel.most_threads} threads": math.prod(launch.block) <= kernel.most_threads,
        f"at most {shared_bytes} shared bytes": launch.shared_bytes <= shared_bytes,
        "no cluster, as its GPU has none": (
            kernel.target.startswith("sm") or math.prod(launch.cluster) == 1
        ),
        f"clusters of at most {_MOST_CLUSTER_BLOCKS} blocks, which divide the grid": (
            1 <= math.prod(launch.cluster) <= _MOST_CLUSTER_BLOCKS
            and not np.mod(launch.grid, launch.cluster).any()
        ),
        f"at most {_MOST_PARAMETER_BYTES} bytes of parameters": (
            sum(kernel.parameter_bytes) <= _MOST_PARAMETER_BYTES
        ),
    }
    _require(launch, rules)


def _require(subject, rules):
    for rule, holds in rules.items():
        if not holds:
            raise ModelError(f"{subject} needs {rule}")


def _packed(values):
    data = b"".join(value + bytes(-len(value) % _PARAMETER_ALIGNMENT) for value in values)
    room = np.zeros(len(data) + _PARAMETER_ALIGNMENT, np.uint8)
    aligned = room[-room.ctypes.data % _PARAMETER_ALIGNMENT :][: len(data)]
    aligned[:] = np.frombuffer(data, np.uint8)
    return aligned


def _argument_bytes(argument, memory):
    match argument:
        case Address():
            return _argument_bytes(PointerTable((argument,)), memory)
        case PointerTable(addresses):
            return np.array([memory.pointer(each) for each in addresses], np.uint64).tobytes()
        case Scalar(data):
            return data
        case TensorMap():
            return _tensor_map_bytes(argument, memory)


def _tensor_map_bytes(tensor_map, memory):
    """As the TensorMap of device/ptx/memory.cuh."""
    shape, strides, box = tensor_map.shape, tensor_map.byte_strides, tensor_map.box
    element, swizzle = tensor_map.element_bytes, tensor_map.swizzle_bytes
    rules = {
        "3 dimensions, as the only TMA instruction has": len(shape) == 3,
        "extents of 1 to 2^32": all(1 <= extent <= 2**32 for extent in shape),
        "strides below 2^40": all(0 <= stride < 2**40 for stride in strides),
        "elements of 1, 2, 4 or 8 bytes": element in (1, 2, 4, 8),
        "a swizzle of 0, 32, 64 or 128 bytes": swizzle in (0, 32, 64, 128),
        "box rows as wide as its swizzle, for the model": swizzle in (0, box[0] * element),
    }
    _require(tensor_map, rules)
    reach = element + int(np.dot(np.subtract(shape, 1), (element, *strides)))
    first = memory.pointer(tensor_map.address, reach)
    return (
        np.array([first, element, swizzle, *shape, *strides, *box], np.int64).tobytes().ljust(128)
    )
