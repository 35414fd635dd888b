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

  if (warp < kWarpgroupWarps) {
    constexpr u32 kFirstSideThread = Producer<Config>::kFirstSideWarp * kWarpLanes;
    constexpr u32 kSideThreads = kWarpgroupLanes - kFirstSideThread;
    // Barriers are set up by the warps that fill their buffers, which so need not wait for others.
    if (elect_one_lane()) {
      if (warp == 0) {
        prefetch(left);
        prefetch(right);
        StageRing<Config>::init(shared, Config::kReordersInTile ? 2 : 1, Seat<Config>::kWarps);
      } else if (warp == 1) {
        Epilogue<Config>::init(Control<Config>{shared});
      } else if (warp == 2) {
        SideRing<Config>::init(shared, kSideThreads, Seat<Config>::kWarps);
      }
      publish_barriers();
    }
    __syncwarp();
    if constexpr (kClustered) cluster_arrive_relaxed();
    // This comes before any wait for the consumers, who are waiting for the registers.
    if constexpr (kMovesRegisters) give_up_registers<Config::kProducerRegisters>();
    if (warp == 0) {
      named_barrier_arrive(kStartBarrier, kThreads);
      if (elect_one_lane()) Producer<Config>::load_payloads(left, right, shared);
      __syncwarp();
    } else if (warp < Producer<Config>::kFirstSideWarp) {
      named_barrier_sync(kStartBarrier, kThreads);
      if constexpr (Config::kReordersInTile) Producer<Config>::reorder_right(shared, Lane(lane));
    } else {
      named_barrier_arrive(kStartBarrier, kThreads);
      if constexpr (Config::kSideBuffers > 0) {
        named_barrier_sync(kSideWarpsBarrier, kSideThreads);
        Producer<Config>::stage_sides(buffers, shared, threadIdx.x - kFirstSideThread);
      }
    }
    if constexpr (kClustered) cluster_wait();
  } else {
    if constexpr (kClustered && !Config::kPartialSumsReuseRing) cluster_arrive_relaxed();
    const Seat<Config> seat{warp - kWarpgroupWarps, Lane(lane)};
    // These many threads get the first side values requested before TMA fills DRAM's queues.
    const Work first = Schedule<Config>::first();
    fill_sides<Config, Seat<Config>::kThreads>(SideRing<Config>{shared}.buffer(), buffers, first,
                                               first.begin, seat.thread());
    if constexpr (kMovesRegisters) claim_registers<Config::kConsumerRegisters>();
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
