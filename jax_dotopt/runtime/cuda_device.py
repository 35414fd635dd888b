"""What the CUDA driver says about the attached GPUs."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.plan.target import Target
from jax_dotopt.runtime.compiler import compile_kernel

_PROBE = KernelSource("probe", 'extern "C" __global__ void probe() {}', "sm_90")
_PROBE_THREADS = 128


class DriverError(RuntimeError):
    """The CUDA driver is missing, or one of its calls failed."""


def driver_version() -> str:
    """The newest CUDA that the driver supports, such as "13.0"."""
    version = _call("cuDriverGetVersion")
    return f"{version // 1000}.{version % 1000 // 10}"


@functools.cache
def ordinal_target(ordinal: int) -> Target:
    """The target for the GPU with this CUDA ordinal (a JAX device's `local_hardware_id`)."""
    _call("cuInit", 0)
    device = _call("cuDeviceGet", ordinal)
    major = _attribute(device, "COMPUTE_CAPABILITY_MAJOR")
    minor = _attribute(device, "COMPUTE_CAPABILITY_MINOR")
    target = Target(
        name=f"sm_{major}{minor}",
        cores=_attribute(device, "MULTIPROCESSOR_COUNT"),
        shared_bytes=_attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
    )
    if target.name != _PROBE.architecture:
        return dataclasses.replace(target, resident_clusters=(target.cores,))
    with _primary_context(device), _probe_function(target.shared_bytes) as probe:
        sizes = range(2, len(target.resident_clusters) + 1)
        clusters = [_resident_clusters(probe, size, target) for size in sizes]
    return dataclasses.replace(target, resident_clusters=(target.cores, *clusters))


def _resident_clusters(probe: object, size: int, target: Target) -> int:
    driver = _driver()
    cluster = driver.CUlaunchAttribute()
    cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    cluster.value.clusterDim.x = size
    cluster.value.clusterDim.y = cluster.value.clusterDim.z = 1
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = size * target.cores, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = _PROBE_THREADS, 1, 1
    config.sharedMemBytes = target.shared_bytes  # leaves no room for a second block on a core
    config.attrs = [cluster]
    config.numAttrs = 1
    return int(_call("cuOccupancyMaxActiveClusters", probe, config))


@contextlib.contextmanager
def _primary_context(device: object) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        context = _call("cuDevicePrimaryCtxRetain", device)
        stack.callback(_call, "cuDevicePrimaryCtxRelease", device)
        _call("cuCtxPushCurrent", context)
        stack.callback(_call, "cuCtxPopCurrent")
        yield


@contextlib.contextmanager
def _probe_function(shared_bytes: int) -> Iterator[object]:
    module = _call("cuModuleLoadData", compile_kernel(_PROBE).image)
    try:
        function = _call("cuModuleGetFunction", module, _PROBE.name.encode())
        limit = _driver().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _call("cuFuncSetAttribute", function, limit, shared_bytes)
        yield function
    finally:
        _call("cuModuleUnload", module)


def _attribute(device: object, name: str) -> int:
    attribute = getattr(_driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(_call("cuDeviceGetAttribute", attribute, device))


def _call(name: str, *arguments: object) -> Any:
    """Call the driver, and return the call's result if it has one."""
    try:
        status, *results = getattr(_driver(), name)(*arguments)
    except (ImportError, OSError, RuntimeError) as error:
        raise DriverError(f"the CUDA driver cannot be used ({error}).") from error
    if status:
        raise DriverError(f"{name} failed with {status.name}.")
    return results[0] if results else None


def _driver() -> Any:
    from cuda.bindings import driver  # slow to import

    return driver
