"""Small kernels that are right as they stand, for the tests of the model to break."""

from dataclasses import dataclass, replace

import numpy as np

from jax_dotopt.codegen.source import KernelSource, definitions
from jax_dotopt.plan.steps import Address, Launch, TensorMap
from support.gpu_model.launcher import run_steps

OPERAND = np.arange(1, 257, dtype=np.uint32).reshape(16, 16)
RESULT_WORDS = 128
MAP = TensorMap(Address(0), 4, shape=(16, 16, 1), byte_strides=(64, 1024), box=(8, 4, 1))

_SOURCE = """#include "ptx/launch.cuh"
#include "ptx/memory.cuh"
#include "ptx/mma.cuh"
using namespace dotopt;
extern "C" __global__ void __launch_bounds__(256, 2)
%s(const __grid_constant__ TensorMap map, const u32* operand, u32* result) {
  const u32 thread = threadIdx.x, shared = shared_start();
  const Barrier full{shared + 1024}, empty{shared + 1032};%s}
"""

_PORTABLE_SOURCE = """#include "types.cuh"
#include DOTOPT_LAYER(memory)
#include DOTOPT_LAYER(shuffle)
using namespace dotopt;
extern "C" __global__ void sample(u32* result) {
  const u32 thread = threadIdx.x, shared = shared_start();
  %s
}
"""


def run_on(target, body, *, threads=64):
    """One block of a kernel that has only what both NVIDIA and AMD have."""
    text = "\n".join([*definitions(target), _PORTABLE_SOURCE % body])
    launch = Launch("sample", (1, 1, 1), (threads, 1, 1), (Address(0),), 16384)
    return run_steps([launch], [KernelSource("sample", text, target)], [], [4 * RESULT_WORDS])


@dataclass(frozen=True)
class Sample:
    body: str
    threads: int
    expected: np.ndarray  # the start of the result
    blocks: int = 1  # which make one cluster
    after: str | None = None  # the body of a kernel that this one is dependent on

    def edited(self, old, new):
        assert self.body.count(old) == 1
        return replace(self, body=self.body.replace(old, new))

    def run(self, *, seed=0, seconds=120, tensor_map=MAP, **changes):
        """`changes` are to the Launch."""
        blocks, arguments = (self.blocks, 1, 1), (tensor_map, Address(0), Address(1))
        launch = Launch("sample", blocks, (self.threads, 1, 1), arguments, 1040, blocks)
        steps, bodies = [replace(launch, **changes)], {"sample": self.body}
        if self.after:
            steps = [replace(launch, kernel="before"), replace(steps[0], dependent=True)]
            bodies["before"] = self.after
        sources = [KernelSource(name, _SOURCE % (name, bodies[name]), "sm_90a") for name in bodies]
        return run_steps(steps, sources, [OPERAND], [4 * RESULT_WORDS], seed=seed, seconds=seconds)


# One warp loads two boxes in turn into one buffer, and another stores them.
RING = Sample(
    """
  if (thread == 0) {
    full.init(1);
    empty.init(32);
  }
  __syncthreads();
  for (u32 lap = 0; lap < 2; ++lap) {
    if (thread == 0) {
      empty.wait(lap ^ 1);
      full.arrive_expecting(128);
      load_box<false, 1>(shared, map, 4, 4 * lap, 0, full);
    } else if (thread >= 32) {
      full.wait(lap);
      result[32 * lap + thread % 32] = load_shared_volatile(shared + thread % 32 * 4);
      empty.arrive();
    }
  }
""",
    threads=64,
    expected=OPERAND[:8, 4:12].ravel(),
)

# Ones times twos, over a depth of 16, by a warpgroup that takes another's registers.
PRODUCT = Sample(
    """
  if (thread >= 128) return give_up_registers<24>();
  claim_registers<232>();
  store_shared(shared + 4 * thread, 0x40004000u);
  fence_for_async_readers();
  named_barrier_sync(1, 128);
  float sums[4] = {};
  const u32 ones = 0x3f803f80;
  const u64 right = wgmma_descriptor<32, 256>(shared);
  wgmma_fence();
  asm volatile("{ .reg .pred keep; setp.ne.u32 keep, %9, 0;"
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16"
    " {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, keep, 1, 1, 0; }"
    : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
    : "r"(ones), "r"(ones), "r"(ones), "r"(ones), "l"(right), "r"(0));
  wgmma_commit();
  wgmma_wait<0>();
  result[thread] = sums[thread % 4];
""",
    threads=256,
    expected=np.full(128, 32),
)

# Each lane copies two vectors as two groups, and reads the first of its neighbour.
COPIES = Sample(
    """
  for (u32 at = 16 * thread; at < 1024; at += 512) {
    copy_async(shared + at, reinterpret_cast<const u8*>(operand) + at, 16, true);
    commit_copies();
  }
  await_copies<1>();
  __syncthreads();
  result[thread] = load_shared_volatile(shared + 16 * (thread ^ 1));
  await_copies<0>();
""",
    threads=32,
    expected=OPERAND.ravel()[4 * (np.arange(32) ^ 1)],
)

# Two blocks trade their ranks.
TRADE = Sample(
    """
  const u32 rank = blockIdx.x;
  full.init(1);
  full.arrive_expecting(16);
  publish_barriers();
  cluster_arrive_relaxed();
  cluster_wait();
  push_to_block(rank ^ 1, shared, {rank, rank, rank, rank}, full);
  full.wait_for_cluster(0); result[rank] = load_shared_volatile(shared);
""",
    threads=1,
    expected=np.array([1, 0]),
    blocks=2,
)

# Two warps reverse a vector, through shared memory and a shuffle.
REVERSAL = Sample(
    """
  const auto four = reinterpret_cast<const Vector<u32, 4>*>(operand)[thread / 4];
  store_shared(shared + 4 * thread, four.at[thread % 4]);
  __syncthreads();
  const u32 word = load_shared_volatile(shared + 4 * (thread ^ 32));
  result[thread] = __shfl_xor_sync(~0u, word, 31);
""",
    threads=64,
    expected=OPERAND.ravel()[63::-1],
)

DEPENDENT = Sample(
    """
  wait_for_previous_kernel();
  result[0] = result[1] + 1;
""",
    threads=1,
    expected=np.array([8, 7]),
    after="result[1] = 7;",
)
