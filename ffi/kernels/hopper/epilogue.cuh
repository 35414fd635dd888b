// Finishes a tile on Hopper, where the blocks of a cluster exchange their partial sums directly.
#pragma once

#include "dot/epilogue.cuh"
#include "hopper/pipeline.cuh"

namespace dotopt {

template <class Config>
class Epilogue {
  using Parts = PartialSums<Config, Config::kSplit>;
  static_assert(!Config::kTakesSeveralTiles ||
                    (Config::kSplit == 1 && !Config::kPartialSumsReuseRing),
                "the next tile's loads would overwrite partial sums");

 public:
  static DOTOPT_INLINE void init(Control<Config> control) {
    store_shared(control.zero(), 0u);
    if constexpr (Config::kSplit > 1) {
      control.partial_sums_received().init(1);
      control.partial_sums_received().arrive_expecting(
          Parts::kParts * Parts::owned_items(Schedule<Config>::rank()) *
          sizeof(typename Parts::Quad));
    }
  }

  template <class Buffers>
  static DOTOPT_INLINE void run(Accumulator<Config>& sums, const Buffers& buffers, u32 shared,
                                Seat<Config> seat, Work work) {
    if constexpr (Parts::kParts == 1) {
      store_results(sums, buffers, seat, work);
    } else {
      exchange(sums, shared, seat);
      Parts::add_up(shared, seat, Schedule<Config>::rank(),
                    [&](u32 item, auto sum) { Parts::store_result(buffers, work, item, sum); });
    }
  }

 private:
  static DOTOPT_INLINE void sync_consumers() {
    named_barrier_sync(kConsumersBarrier, Seat<Config>::kThreads);
  }

  // Pushing to the owner takes one trip across the cluster; pulling would take two and a barrier.
  static DOTOPT_INLINE void exchange(Accumulator<Config>& sums, u32 shared, Seat<Config> seat) {
    const Barrier received = Control<Config>{shared}.partial_sums_received();
    if constexpr (Config::kSplit > 1) {
      if constexpr (Config::kPartialSumsReuseRing) cluster_arrive();
      cluster_wait();
    } else if constexpr (Config::kPartialSumsReuseRing || Config::kTakesSeveralTiles) {
      sync_consumers();  // nobody still reads what was there
    }
    const u32 part = Schedule<Config>::rank() * Config::kDepthGroups + seat.depth_group();
    Parts::for_each(sums, seat, [&](u32 item, auto words) {
      if constexpr (Config::kSplit > 1) {
        constexpr u32 kEach = Parts::kItemsPerBlock;
        push_to_block(item / kEach, Parts::address(shared, part, item % kEach), words.at, received);
      } else {
        store_shared(Parts::address(shared, part, item), words.at);
      }
    });
    if constexpr (Config::kSplit > 1) {
      received.wait_for_cluster(0);
    } else {
      sync_consumers();
    }
  }
};

}  // namespace dotopt
