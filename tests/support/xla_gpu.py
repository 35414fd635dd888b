"""XLA:GPU's compiler, aimed at H100s that need not exist.

With no GPU this needs JAX_PLATFORMS=cpu, JAX's CUDA plugin, ptxas and libdevice. `make test`
provides all four.
"""

import functools
from collections.abc import Callable

import jax
from jax.experimental import topologies

from jax_dotopt.plan.target import named_target

_H100 = named_target("sm_90")
_KIB = 1024
_OPTIONS = {
    "xla_gpu_autotune_level": 0,  # Autotuning would need the GPU.
    # XLA's defaults, which conftest.py lowers for the CPU's sake.
    "xla_backend_optimization_level": 3,
    "xla_llvm_disable_expensive_passes": False,
}

# A GpuTargetConfigProto, in text form.
_TARGET_CONFIG = f"""
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version {{ major: 13 }}
dnn_version_info {{ major: 9 minor: 12 }}
gpu_device_info {{
  cuda_compute_capability {{ major: 9 }}
  driver_version: "13.0.0"
  runtime_version: "13.0.0"
  core_count: {_H100.cores}
  clock_rate_ghz: 1.98
  fpus_per_core: 128

  device_memory_size: {80 * _KIB**3}
  memory_bandwidth: {3350 * 10**9}
  l2_cache_size: {50 * _KIB**2}
  shared_memory_per_core: {228 * _KIB}
  shared_memory_per_block: {48 * _KIB}
  shared_memory_per_block_optin: {_H100.shared_bytes}
  registers_per_core_limit: {2**16}
  registers_per_block_limit: {2**16}

  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  block_dim_limit_x: {2**31 - 1}
  block_dim_limit_y: {2**16 - 1}
  block_dim_limit_z: {2**16 - 1}
}}
"""


@functools.cache
def h100_devices(count: int) -> tuple[jax.Device, ...]:
    """Devices to compile for, and to build a Mesh from. Nothing can run on them."""
    try:
        topology = topologies.get_topology_desc(
            platform="cuda", target_config=_TARGET_CONFIG, topology=f"1x1x{count}"
        )
    except NotImplementedError as error:
        raise RuntimeError(f"JAX's CUDA plugin is not loaded. {__doc__}") from error
    return tuple(topology.devices)


def compile_for_h100(fn: Callable, *shape_dtype_structs, **options) -> jax.stages.Compiled:
    """Compile `fn` for pytrees of ShapeDtypeStructs. Those with no sharding go on one H100.

    `options` are XLA's, such as xla_dump_to.
    """
    one_device = jax.sharding.make_single_device_sharding(h100_devices(1)[0])
    arguments = jax.tree.map(
        lambda struct: struct if struct.sharding else struct.update(sharding=one_device),
        shape_dtype_structs,
    )
    return jax.jit(fn).lower(*arguments).compile(_OPTIONS | options)
