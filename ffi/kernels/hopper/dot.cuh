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
  const u32 shared = keep_uniform(__cvta_generic_to_shared(shared_memory));
  const u32 warp = keep_uniform(threadIdx.x / kWarpLanes);
  const u32 lane = threadIdx.x % kWarpLanes;

  // Barriers are set up by the warps that fill their buffers, which so need not wait for others.
  if (warp < kWarpgroupWarps) {
    constexpr u32 kSideThreads = Producer<Config>::kSideWarps * kWarpLanes;
    if (elect_one_lane()) {
      if (warp == 0) {
        prefetch(left);
        prefetch(right);
        StageRing<Config>::init(shared, 1, Seat<Config>::kWarps);
      } else if (warp == 1) {
        SideRing<Config>::init(shared, kSideThreads, Seat<Config>::kWarps);
      } else if (warp == 2) {
        Epilogue<Config>::init(Control<Config>{shared});
      }
      publish_barriers();
    }
    __syncwarp();
    named_barrier_arrive(kStartBarrier, kThreads);
    if constexpr (kClustered) cluster_arrive_relaxed();
    if constexpr (kMovesRegisters) give_up_registers<Config::kProducerRegisters>();
    if (warp == 0) {
      if (elect_one_lane()) Producer<Config>::load_payloads(left, right, shared);
      __syncwarp();
    } else if constexpr (Config::kSideBuffers > 0) {
      named_barrier_sync(kSideWarpsBarrier, kSideThreads);
      Producer<Config>::stage_sides(buffers, shared, threadIdx.x - kWarpLanes);
    }
    if constexpr (kClustered) cluster_wait();
  } else {
    if constexpr (kMovesRegisters) claim_registers<Config::kConsumerRegisters>();
    if constexpr (kClustered && !Config::kPartialSumsReuseRing) cluster_arrive_relaxed();
    const Seat<Config> seat{warp - kWarpgroupWarps, Lane(lane)};
    Consumer<Config> consumer(shared, seat);
    named_barrier_sync(kStartBarrier, kThreads);
    Schedule<Config>::for_each([&](Work work) {
      Accumulator<Config> sums;
      consumer.multiply(sums, buffers, work);
      Epilogue<Config>::run(sums, buffers, shared, seat, work.row, work.column);
    });
  }
}

}  // namespace dotopt
