// The model's twin of ffi/kernels/ptx/barrier.cuh.
#pragma once

#include "types.cuh"

namespace dotopt {

bool elect_one_lane();

struct Barrier {
  static constexpr u32 kBytes = 8;
  u32 address;

  void init(u32 arrivals) const;
  void arrive() const;
  void arrive_expecting(u32 bytes) const;
  void wait(u32 parity) const;
  void wait_for_cluster(u32 parity) const { wait(parity); }
};

void fence_for_async_readers();
void publish_barriers();

void named_barrier_sync(u32 name, u32 threads);
bool named_barrier_all(u32 name, u32 threads, bool condition);
void named_barrier_arrive(u32 name, u32 threads);

void cluster_arrive_relaxed();
void cluster_arrive();
void cluster_wait();

}  // namespace dotopt
