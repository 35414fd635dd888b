// Synchronisation within a block and within a cluster.
#pragma once

#include "types.cuh"

namespace dotopt {

// True in one lane of the warp. Unlike `lane == 0`, it lets ptxas keep the operands uniform.
DOTOPT_INLINE bool elect_one_lane() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// An mbarrier in shared memory.
struct Barrier {
  static constexpr u32 kBytes = 8;
  u32 address;

  DOTOPT_INLINE void init(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  DOTOPT_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  DOTOPT_INLINE void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  DOTOPT_INLINE void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred done; retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "  @!done bra retry; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
  // For data that other blocks of the cluster wrote.
  DOTOPT_INLINE void wait_for_cluster(u32 parity) const {
    asm volatile(
        "{ .reg .pred done;"
        "  retry: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;"
        "  @!done bra retry; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// Makes this thread's stores to shared memory visible to TMA and to the tensor cores.
DOTOPT_INLINE void fence_for_async_readers() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DOTOPT_INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  fence_for_async_readers();
}

DOTOPT_INLINE void named_barrier_sync(u32 name, u32 threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// Whether `condition` holds in all the threads.
DOTOPT_INLINE bool named_barrier_all(u32 name, u32 threads, bool condition) {
  u32 all = condition;
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; bar.red.and.pred p, %1, %2, p; selp.u32 %0, 1, 0, p; }"
      : "+r"(all)
      : "r"(name), "r"(threads)
      : "memory");
  return all;
}

DOTOPT_INLINE void named_barrier_arrive(u32 name, u32 threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

DOTOPT_INLINE void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
DOTOPT_INLINE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
DOTOPT_INLINE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

}  // namespace dotopt
