// The Hopper dot: result[row, column] = epilogue(sum over depth of left * right).
//
// Rows belong to wgmma's left operand, whose prologue runs in registers; after a swap those are
// the program's N. One producer warpgroup feeds one to four consumer warpgroups through a ring.
// `Config` is generated: sizes, offsets in shared memory, prologues and the epilogue.
#pragma once

#include "hopper/consumer.cuh"
#include "hopper/epilogue.cuh"
#include "hopper/producer.cuh"
#include "numeric.cuh"

namespace dotopt {

// The swizzle works on address bits, so tiles must start on its period.
extern __shared__ __align__(1024) u8 shared_memory[];

template <class Config, class Buffers>
DOTOPT_INLINE void hopper_dot(const TensorMap& left, const TensorMap& right,
                              const Buffers& buffers) {
  constexpr u32 kThreads = kWarpgroupLanes + Seat<Config>::kThreads;
  constexpr bool kClustered = Config::kSplit > 1;
  constexpr bool kMovesRegisters = Config::kConsumerRegisters > Config::kProducerRegisters;
  const u32 shared = __cvta_generic_to_shared(shared_memory);
  // The shuffle tells the compiler that this is uniform, so descriptors stay in uniform registers.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / kWarpLanes, 0);
  const u32 lane = threadIdx.x % kWarpLanes;

  if (warp < kWarpgroupWarps) {
    if (elect_one_lane()) {
      prefetch(left);
      prefetch(right);
      Producer<Config>::init_barriers(shared, warp);
      if (kClustered && warp == kWarpgroupWarps - 1) {
        Epilogue<Config>::expect_partial_sums(Ring<Config>{shared}.partial_sums_received());
      }
      publish_barriers();
    }
    __syncwarp();
    // A producer warp uses only the barriers that it set up, so it need not wait for the others.
    named_barrier_arrive(kStartBarrier, kThreads);
    if constexpr (kClustered) cluster_arrive_relaxed();
    if constexpr (kMovesRegisters) give_up_registers<Config::kProducerRegisters>();
    Producer<Config>::run(left, right, buffers, shared, warp, lane);
    if constexpr (kClustered) cluster_wait();
  } else {
    if constexpr (kMovesRegisters) claim_registers<Config::kConsumerRegisters>();
    if constexpr (kClustered && !Config::kPartialSumsReuseRing) cluster_arrive_relaxed();
    const Seat<Config> seat{warp - kWarpgroupWarps, Lane(lane)};
    Consumer<Config> consumer(shared, seat);
    named_barrier_sync(kStartBarrier, kThreads);
    Schedule<Config>::for_each_tile([&](u32 row, u32 column) {
      Accumulator<Config> sums;
      consumer.multiply(sums, buffers, row, column);
      Epilogue<Config>::run(sums, buffers, shared, seat, row, column);
    });
  }
}

}  // namespace dotopt
