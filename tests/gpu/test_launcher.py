"""The launcher over the real driver, with kernels that do as little as they can."""

import os
import pickle
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
import pytest
from jax.experimental.serialize_executable import serialize

from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.plan.steps import Address, Launch, Memset, PointerTable, Scalar, TensorMap
from jax_dotopt.runtime.compiler import compile_kernel
from jax_dotopt.runtime.device import device_target
from jax_dotopt.runtime.launcher import CALL_TARGET, call_attributes, launch_count, register

ROWS, COLUMNS = 8, 32
SIZE = ROWS * COLUMNS
VALUES = np.arange(SIZE, dtype=np.int32)
TILE = TensorMap(Address(0), 4, (COLUMNS, ROWS), (4 * COLUMNS,), box=(COLUMNS, ROWS))
INPUT, OUTPUT, SCRATCH = Address(0), Address(1), Address(2)

PREAMBLE = """
struct alignas(64) Map { char opaque[128]; };
struct Table { const int* at[3]; };
struct Triple { int a, b, c; };
extern __shared__ __align__(1024) int shared[];
"""

COMBINE = """(short a, int* out, Table table, Triple triple, long long b) {
  int i = threadIdx.x;
  out[i] = a + table.at[0][0] + 10 * table.at[1][0] + 100 * table.at[2][0] +
           triple.a * triple.b + triple.c + int(b >> 32) + i;
}"""

COPY_TILE = """(int* out, const __grid_constant__ Map map) {
  unsigned tile = __cvta_generic_to_shared(shared), barrier = tile + 1024;
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 1024;" ::"r"(barrier)
                 : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %3}], [%2];" ::"r"(tile), "l"(&map), "r"(barrier), "r"(0)
                 : "memory");
  }
  __syncthreads();
  int done = 0;
  for (int tries = 0; !done && tries < 1000000; ++tries) {
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0;"
                 " selp.s32 %0, 1, 0, p; }" : "=r"(done) : "r"(barrier) : "memory");
  }
  out[threadIdx.x] = done ? shared[threadIdx.x] : -1;
}"""

REVERSE_AT_END_OF_SHARED = """(int* out, int words) {
  shared[words - 1 - threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = shared[words - blockDim.x + threadIdx.x];
}"""

RANK_IN_CLUSTER = """(int* out) {
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(out[blockIdx.y * gridDim.x + blockIdx.x]));
}"""

ADD_LATE = """(const int* in, int* sum) {
  asm volatile("griddepcontrol.launch_dependents;");
  __nanosleep(20000);
  sum[threadIdx.x] += in[threadIdx.x];
}"""

WAIT_AND_INCREMENT = """(const volatile int* in, int* out) {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  out[threadIdx.x] = in[threadIdx.x] + 1;
}"""

RUN_RESTORED = """
import pickle, sys
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load
from jax_dotopt.runtime.launcher import register
import jax
register("cuda")
serialized, values = pickle.load(sys.stdin.buffer)
restored = deserialize_and_load(*serialized, execution_devices=jax.devices()[:1])
np.testing.assert_array_equal(restored(values), values + 2)
"""


def kernel(name: str, definition: str):
    text = f'{PREAMBLE}extern "C" __global__ void {name}{definition}'
    return compile_kernel(KernelSource(name, text, "sm_90a"))


def launch_of(code, *arguments, **options) -> Launch:
    return Launch(code.name, (1, 1, 1), (SIZE, 1, 1), arguments, **options)


def call(steps, codes, x, *, carry_code=False):
    register("cuda")
    attributes = call_attributes(steps, codes, carry_code=carry_code)
    output_and_scratch = [jax.ShapeDtypeStruct(x.shape, x.dtype)] * 2
    return jax.ffi.ffi_call(CALL_TARGET, output_and_scratch)(x, **attributes)[0]


def run(steps, codes):
    return np.asarray(jax.jit(lambda x: call(steps, codes, x))(VALUES))


def increment(x, name: str, *, carry_code=False):
    """x + 1, by every kind of step. A new `name` makes kernels that are not loaded yet."""
    copy, add, finish = codes = [
        kernel(f"{name}_copy", COPY_TILE),
        kernel(f"{name}_add", ADD_LATE),
        kernel(f"{name}_finish", WAIT_AND_INCREMENT),
    ]
    steps = [
        Memset(SCRATCH, 4 * SIZE),
        launch_of(copy, OUTPUT, TILE, shared_bytes=2048),
        launch_of(add, OUTPUT, SCRATCH),
        launch_of(finish, SCRATCH, OUTPUT, dependent=True),
    ]
    return call(steps, codes, x, carry_code=carry_code)


def test_addresses_tables_and_scalars():
    code = kernel("combine", COMBINE)
    launch = launch_of(
        code,
        Scalar(struct.pack("h", -5)),
        OUTPUT,
        PointerTable((Address(0, 4), Address(0, 8), Address(0, 12))),
        Scalar(struct.pack("3i", 1000, 7, 20000)),
        Scalar(struct.pack("q", 300000 << 32)),
    )
    np.testing.assert_array_equal(run([launch], [code]), VALUES + 327321 - 5)


def test_memsets():
    expected = np.full(SIZE, 0x01010101)
    expected[2:5] = -1
    steps = [Memset(OUTPUT, 4 * SIZE, 1), Memset(Address(1, 8), 12, 255)]
    np.testing.assert_array_equal(run(steps, []), expected)


@pytest.mark.parametrize("swizzle_bytes", [0, 128])
def test_a_tensor_map_loads_a_tile(swizzle_bytes):
    code = kernel("copy_tile", COPY_TILE)
    launch = launch_of(code, OUTPUT, replace(TILE, swizzle_bytes=swizzle_bytes), shared_bytes=2048)
    # The swizzle exchanges a row's 16-byte chunks, by XOR with the number of the row.
    expected = VALUES ^ (VALUES // COLUMNS * 4) if swizzle_bytes else VALUES
    np.testing.assert_array_equal(run([launch], [code]), expected)


def test_a_block_can_have_all_of_shared_memory():
    code = kernel("reverse", REVERSE_AT_END_OF_SHARED)
    size = device_target(jax.local_devices()[0]).shared_bytes
    launch = launch_of(code, OUTPUT, Scalar(struct.pack("i", size // 4)), shared_bytes=size)
    np.testing.assert_array_equal(run([launch], [code]), VALUES[::-1])


def test_clusters():
    code = kernel("rank_in_cluster", RANK_IN_CLUSTER)
    launch = Launch(code.name, (COLUMNS, ROWS, 1), (1, 1, 1), (OUTPUT,), cluster=(4, 2, 1))
    row, column = np.divmod(VALUES, COLUMNS)
    np.testing.assert_array_equal(run([launch], [code]), row % 2 * 4 + column % 4)


def test_the_device_reports_how_many_clusters_fit():
    target = device_target(jax.local_devices()[0])
    assert target.name == "sm_90"
    assert len(target.resident_clusters) == 8
    for size, clusters in enumerate(target.resident_clusters, start=1):
        assert target.cores // 2 < size * clusters <= target.cores


def test_a_dependent_launch_sees_what_the_previous_one_wrote():
    np.testing.assert_array_equal(jax.jit(lambda x: increment(x, "plain"))(VALUES), VALUES + 1)


def test_a_command_buffer_replays_with_new_buffers():
    calls, repeats = 8, 30

    @jax.jit
    def program(x):
        for _ in range(calls):
            x = increment(x, "captured")
        return x

    # All stay alive, so each run has addresses that the command buffer has not seen.
    inputs = [jax.device_put(VALUES * scale) for scale in range(4)]
    outputs = [program(x) for x in inputs]
    for scale, output in enumerate(outputs):
        np.testing.assert_array_equal(output, VALUES * scale + calls)

    before = launch_count("captured_copy")
    for _ in range(repeats):
        np.testing.assert_array_equal(program(inputs[1]), VALUES + calls)
    assert before >= calls
    assert launch_count("captured_copy") - before < calls * repeats, "nothing was replayed"


def test_eight_threads():
    program = jax.jit(lambda x: increment(x, "threaded")).lower(VALUES).compile()

    def work(thread: int) -> None:
        x = VALUES * thread
        for _ in range(25):
            x = program(x)
        np.testing.assert_array_equal(x, VALUES * thread + 25)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_driver_error_names_the_kernel_and_the_call():
    code = kernel("rank_in_cluster", RANK_IN_CLUSTER)
    too_many_threads = Launch(code.name, (1, 1, 1), (2048, 1, 1), (OUTPUT,))
    message = "kernel rank_in_cluster: cuLaunchKernelEx failed with CUDA_ERROR_"
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        run([too_many_threads], [code])
    np.testing.assert_array_equal(run([Memset(OUTPUT, 4 * SIZE)], []), 0)


def test_a_restored_executable_runs_in_a_process_with_no_kernels(tmp_path):
    def program(x):
        return increment(increment(x, "plain"), "plain", carry_code=True)

    serialized = serialize(jax.jit(program).lower(VALUES).compile())
    environment = {"JAX_DOTOPT_CACHE_DIR": str(tmp_path), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    subprocess.run(
        [sys.executable, "-c", RUN_RESTORED],
        input=pickle.dumps((serialized, VALUES)),
        env=os.environ | environment,
        check=True,
    )
