// The Hopper dot: result[row, column] = epilogue(sum over depth of left * right).
//
// Rows belong to wgmma's left operand, whose prologue runs in registers; after a swap those are
// the program's N. One producer warpgroup feeds one to four consumer warpgroups through a ring.
// `Config` is generated: sizes, offsets in shared memory, prologues and the epilogue.
#pragma once

#include "dot/idle.cuh"
#include "hopper/consumer.cuh"
#include "hopper/epilogue.cuh"
#include "hopper/producer.cuh"

namespace dotopt {

// A cluster has one barrier phase, which consumers await before they push partial sums. It says
// that every block's barriers are set up and, if the sums reuse the ring, that its ring is free.
// Blocks that share the left operand await it before they start.
template <class Config>
struct HopperDot {
  static constexpr u32 kThreads = kWarpgroupLanes + Seat<Config>::kThreads;
  static constexpr bool kShares = Config::kSharers > 1, kClustered = Config::kSplit > 1 || kShares;
  static constexpr bool kMovesRegisters = Config::kConsumerRegisters > Config::kProducerRegisters;
  static constexpr u32 kLoadWarp = 0, kReviseWarp = 1, kFirstSideWarp = 2;
  static_assert(!kShares || Config::kSplit * Config::kDepthGroups == 1,
                "a cluster has one purpose");
  static_assert(SideRing<Config>::kBarriersEnd <= Config::kSharedBytes, "the barriers fit");

  template <u32 kMaps, class Buffers>
  static DOTOPT_INLINE void run(const TensorMap* const (&maps)[kMaps], const Buffers& buffers) {
    const u32 shared = keep_uniform(shared_start());
    const u32 warp = keep_uniform(threadIdx.x / kWarpLanes);
    const Lane lane(threadIdx.x % kWarpLanes);
    // Free unless XLA starts this kernel early. After prepare.cuh, that kernel has waited.
    if constexpr (!Config::kRightIsPrepared) wait_for_previous_kernel();
    if constexpr (Config::kGroups > 0) {
      if (warp == kLoadWarp) Schedule<Config>::find_groups(buffers, lane.index);
      if (warp == kReviseWarp && lane.index == 0) prefetch_all(maps);
      named_barrier_sync(kStartBarrier, kThreads);
    }
    const bool has_work = Schedule<Config>::has_work();  // alike for the blocks of a cluster
    if (warp < kWarpgroupWarps) {
      // Were no block to wait, the scratch memory could be reused while it is still being written.
      has_work ? produce(maps, buffers, shared, warp, lane) : wait_for_previous_kernel();
    } else {
      const Seat<Config> seat{warp - kWarpgroupWarps, lane};
      if constexpr (Config::kGroups > 0) fill_idle_results(buffers, seat);
      if (has_work) consume(buffers, shared, seat);
    }
  }

 private:
  template <u32 kMaps>
  static DOTOPT_INLINE void prefetch_all(const TensorMap* const (&maps)[kMaps]) {
#pragma unroll
    for (const TensorMap* map : maps) prefetch(*map);
  }

  template <u32 kMaps, class Buffers>
  static DOTOPT_INLINE void produce(const TensorMap* const (&maps)[kMaps], const Buffers& buffers,
                                    u32 shared, u32 warp, Lane lane) {
    // Barriers are set up by the warps that fill their buffers, which so need not wait for others.
    if (elect_one_lane()) {
      if (warp == kLoadWarp) {
        if constexpr (Config::kGroups == 0) prefetch_all(maps);
        StageRing<Config>::init(shared, Producer<Config>::kStageWriters,
                                Seat<Config>::kWarps * Config::kSharers);
      } else if (warp == kReviseWarp) {
        Epilogue<Config>::init(Control<Config>{shared});
      } else if (warp == kFirstSideWarp) {
        SideRing<Config>::init(shared, kSideThreads, Seat<Config>::kWarps);
      }
      publish_barriers();
    }
    __syncwarp();
    if constexpr (kClustered) cluster_arrive_relaxed();
    // This comes before any wait for the consumers, who are waiting for the registers.
    if constexpr (kMovesRegisters) give_up_registers<Config::kProducerRegisters>();
    if constexpr (kShares) cluster_wait();

    if (warp == kLoadWarp) {
      named_barrier_arrive(kStartBarrier, kThreads);
      if (elect_one_lane()) Producer<Config>::load_payloads(maps, buffers, shared);
      __syncwarp();
    } else if (warp == kReviseWarp) {
      named_barrier_sync(kStartBarrier, kThreads);
      if constexpr (Producer<Config>::kRevisesRight) Producer<Config>::revise_right(shared, lane);
    } else {
      named_barrier_arrive(kStartBarrier, kThreads);
      if constexpr (Config::kSideBuffers > 0) {
        named_barrier_sync(kSideWarpsBarrier, kSideThreads);
        Producer<Config>::stage_sides(buffers, shared, threadIdx.x - kFirstSideWarp * kWarpLanes);
      }
    }
    if constexpr (Config::kSplit > 1) cluster_wait();
  }

  template <class Buffers>
  static DOTOPT_INLINE void consume(const Buffers& buffers, u32 shared, Seat<Config> seat) {
    if constexpr (kClustered && !Config::kPartialSumsReuseRing) cluster_arrive_relaxed();
    // So many threads get the first side values requested before TMA fills DRAM's queues.
    const Work first = Schedule<Config>::first();
    fill_sides<Config, Seat<Config>::kThreads>(SideRing<Config>{shared}.buffer(),
                                               Schedule<Config>::of_batch(buffers, first), first,
                                               first.begin, seat.thread());
    if constexpr (Config::Left::kHasTable) {
      CodeTable<typename Config::Left>::template fill<Seat<Config>::kThreads>(shared, buffers,
                                                                              seat.thread());
    }
    if constexpr (kMovesRegisters) claim_registers<Config::kConsumerRegisters>();
    Consumer<Config> consumer(shared, seat);
    named_barrier_sync(kStartBarrier, kThreads);
    if constexpr (kShares) cluster_wait();
    Schedule<Config>::for_each([&](Work work) {
      Accumulator<Config> sums;
      consumer.multiply(sums, Schedule<Config>::of_batch(buffers, work), work);
      if constexpr (Config::kBlocksByHalves) work = Schedule<Config>::again(work);
      Epilogue<Config>::run(sums, Schedule<Config>::of_batch(buffers, work), shared, seat, work);
    });
  }
};

}  // namespace dotopt
