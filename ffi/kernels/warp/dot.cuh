// The warp-level dot, for AMD and for NVIDIA's GPUs other than Hopper. It computes what
// hopper/dot.cuh does, from a `Config` of the same kind, and its only barrier is the whole block's.
#pragma once

#include "dot/epilogue.cuh"
#include "dot/idle.cuh"
#include "warp/loop.cuh"
#include DOTOPT_LAYER(launch)

namespace dotopt {

// Blocks that split a tile's depth leave their sums in scratch memory, as [tile][block][item], and
// a second kernel adds them up. So no block ever waits for another.
template <class Config>
class WarpDot {
  using Parts = PartialSums<Config, 1>;
  using Words = typename Parts::Words;
  static_assert(Config::kSplit == 1 || Config::kGroups == 0, "the second kernel knows no groups");

 public:
  template <u32 kArrays, class Buffers>
  static DOTOPT_INLINE void run(const u8* const (&arrays)[kArrays], const Buffers& buffers,
                                u32* scratch = nullptr) {
    const u32 shared = keep_uniform(shared_start());
    const Seat<Config> seat{keep_uniform(threadIdx.x / kWarpLanes), Lane(threadIdx.x % kWarpLanes)};
    wait_for_previous_kernel();  // free unless XLA starts this kernel early
    if constexpr (Config::kGroups > 0) {
      if (seat.warp == 0) Schedule<Config>::find_groups(buffers, seat.lane.index);
      __syncthreads();
      fill_idle_results(buffers, seat);
      if (!Schedule<Config>::has_work()) return;
    }
    if constexpr (Config::Left::kHasTable) {
      CodeTable<typename Config::Left>::template fill<Seat<Config>::kThreads>(shared, buffers,
                                                                              seat.thread());
    }
    MainLoop<Config> loop(shared, seat);
    Schedule<Config>::for_each([&](Work work) {
      const Buffers of_batch = Schedule<Config>::of_batch(buffers, work);
      Accumulator<Config> sums;
      loop.multiply(sums, arrays, of_batch, work);
      finish(sums, of_batch, shared, seat, work, scratch);
    });
  }

  // The second kernel of a split. A thread has one item.
  template <class Buffers>
  static DOTOPT_INLINE void add_splits(const Buffers& buffers, u32* scratch) {
    const u32 number = blockIdx.x * blockDim.x + threadIdx.x;
    const u32 tile = number / Parts::kItems, item = number % Parts::kItems;
    wait_for_previous_kernel();
    if (tile >= Config::kClusters) return;
    const Work work = Schedule<Config>::work(tile);
    const auto sum = Parts::template sum_of<Config::kSplit>(
        [&](u32 rank) { return *saved(scratch, tile, rank, item); });
    Parts::store_result(Schedule<Config>::of_batch(buffers, work), work, item, sum);
  }

 private:
  static DOTOPT_INLINE Words* saved(u32* scratch, u32 tile, u32 rank, u32 item) {
    return reinterpret_cast<Words*>(scratch) + (tile * Config::kSplit + rank) * Parts::kItems +
           item;
  }

  template <class Buffers>
  static DOTOPT_INLINE void finish(Accumulator<Config>& sums, const Buffers& buffers, u32 shared,
                                   Seat<Config> seat, Work work, u32* scratch) {
    const auto finish_item = [&](u32 item, auto sum) {
      if constexpr (Config::kSplit > 1) {
        store_global(saved(scratch, work.tile, Schedule<Config>::rank(), item)->at,
                     __builtin_bit_cast(Words, sum));
      } else {
        Parts::store_result(buffers, work, item, sum);
      }
    };
    if constexpr (Config::kDepthGroups > 1) {
      __syncthreads();  // the partial sums take the place of the stages
      Parts::for_each(sums, seat, [&](u32 item, Words words) {
        store_shared(Parts::address(shared, seat.depth_group(), item), words.at);
      });
      __syncthreads();
      Parts::add_up(shared, seat, 0, finish_item);
    } else if constexpr (Config::kSplit > 1) {
      Parts::for_each(sums, seat, finish_item);
    } else {
      store_results(sums, buffers, seat, work);
    }
  }
};

}  // namespace dotopt
