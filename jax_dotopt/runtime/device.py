"""What is known of an attached GPU, of either vendor."""

import dataclasses
from typing import Any

from jax_dotopt.plan.target import TARGET_NAMES, Target, named_target
from jax_dotopt.runtime import cuda_device
from jax_dotopt.runtime.cuda_device import DriverError

__all__ = ["DriverError", "device_platform", "device_target", "driver_version", "target_platform"]


def target_platform(target: Target) -> str:
    """The platform that JAX lowers for, to run on `target`."""
    return "rocm" if target.is_amd else "cuda"


def device_platform(device: Any) -> str | None:
    """The platform that JAX lowers for, if this is a GPU. Its `platform` says only "gpu"."""
    capability = getattr(device, "compute_capability", None)
    return None if capability is None else target_platform(Target(capability))


def device_target(device: Any) -> Target:
    """The target for one of JAX's local GPUs."""
    if device_platform(device) == "cuda":
        return cuda_device.ordinal_target(device.local_hardware_id)
    # XLA gives the name without suffixes such as ":xnack-". The size of LDS follows from it.
    name, cores = device.compute_capability, device.core_count
    kind = named_target(name) if name in TARGET_NAMES else Target(name)
    return dataclasses.replace(kind, cores=cores, resident_clusters=(cores,))


def driver_version(device: Any) -> str:
    """What the device's driver supports, such as "CUDA 13.0", or XLA's line about its ROCm."""
    if device_platform(device) == "cuda":
        return f"CUDA {cuda_device.driver_version()}"
    return str(device.client.platform_version.splitlines()[-1])
