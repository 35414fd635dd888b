// The main loop. Every warp copies its share of a later stage, and multiplies its share of this
// one.
#pragma once

#include "dot/blocks.cuh"
#include "warp/copies.cuh"
#include "warp/right_operand.cuh"

namespace dotopt {

template <class Config>
class MainLoop {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  static constexpr u32 kThreads = Seat<Config>::kThreads;
  static constexpr u32 kAhead = kStagesInFlight<Config::kStages>;
  static_assert(kAhead > 0, "a stage is on its way while another is multiplied");
  static constexpr u32 kBlockDepth = Config::kBlockDepth;
  // One load of the right operand serves two instructions, if they are in one block.
  static constexpr u32 kSteps = kBlockDepth % (2 * kMmaDepth<Left>) == 0 ? 2 : 1;

  struct Stages {
    Copies<typename Left::Payloads, kThreads> left;
    Copies<typename Right::Payloads, kThreads> right;

    DOTOPT_INLINE void start(u32 stage, Work work, u32 depth) {
      const bool is_wanted = depth < work.end;
      left.start(stage, work.row, depth, is_wanted);
      right.start(stage, work.column, depth * kRightDepths<Config>, is_wanted);
      commit_copies();
    }

    // The thread's share of the earliest stage that it has started.
    DOTOPT_INLINE void finish(u32 stage) {
      await_copies<kAhead - 1>();
      left.finish(stage);
      right.finish(stage);
    }
  };

 public:
  DOTOPT_INLINE MainLoop(u32 shared, Seat<Config> seat)
      : shared_(shared),
        seat_(seat),
        left_(shared, seat.first_row(), seat.first_depth(), seat.lane),
        right_(seat),
        terms_(seat) {}

  template <class Buffers>
  DOTOPT_INLINE void multiply(Accumulator<Config>& total, const u8* const* arrays,
                              const Buffers& buffers, Work work) {
    Stages stages{{seat_.thread(), arrays, buffers}, {seat_.thread(), arrays, buffers}};
    if constexpr (Config::kTakesSeveralTiles) __syncthreads();  // the previous tile is done with
#pragma unroll
    for (u32 slot = 0; slot < kAhead; ++slot)
      stages.start(stage(slot), work, work.begin + slot * Left::kTileDepth);
    total = {};
    if constexpr (Left::kGathers) {
      if (!all_threads(gather_sides(shared_, buffers, work, seat_))) {
        return multiply_stages<false>(total, stages, buffers, work);
      }
    }
    multiply_stages<true>(total, stages, buffers, work);
  }

 private:
  DOTOPT_INLINE u32 stage(u32 slot) const { return shared_ + slot * Config::kStageBytes; }

  DOTOPT_INLINE bool all_threads(bool condition) const {
    const u32 verdict = shared_ + Config::kControlOffset;
    if (seat_.thread() == 0) store_shared(verdict, 1u);
    __syncthreads();
    if (!condition) store_shared(verdict, 0u);
    __syncthreads();
    u32 all;
    load_shared<1>(&all, verdict);
    return keep_uniform(all);
  }

  template <bool kOrdered, class Buffers>
  DOTOPT_INLINE void multiply_stages(Accumulator<Config>& total, Stages& stages,
                                     const Buffers& buffers, Work work) {
    const u32 side_buffer = shared_ + Config::kSideRingOffset;
    u32 slot = 0, free_slot = kAhead % Config::kStages;
#pragma unroll 1
    for (u32 start = work.begin; start < work.end; start += Left::kTileDepth) {
      const u32 side_depth = (start - work.begin) % Config::kSideDepth;
      const bool needs_sides = Config::kSideBuffers > 0 && side_depth == 0;
      // A single buffer is written only once every warp is done with it.
      if ((needs_sides || Config::kStages == 1) && start != work.begin) __syncthreads();
      if (needs_sides)
        fill_sides<Config, kThreads>(side_buffer, buffers, work, start, seat_.thread());
      stages.finish(stage(slot));
      __syncthreads();
      const Slice slice{stage(slot), side_buffer, side_depth, start + seat_.first_depth(),
                        Left::kHasRaggedDepth ? work.ragged : Span{0, Left::kDepth}};
      const auto copy = [&] {
        stages.start(stage(free_slot), work, start + kAhead * Left::kTileDepth);
      };
      // Copies hold up the loads of shared memory behind them, so they wait if the ring allows it.
      if (kAhead == 1) copy();
      multiply_slice<kOrdered>(total, buffers, work, slice, [&] {
        if (kAhead > 1) copy();
      });
      free_slot = slot;
      slot = slot + 1 == Config::kStages ? 0 : slot + 1;
    }
  }

  // `once_begun` runs when the tensor cores have their first work.
  template <bool kOrdered, class Buffers, class Callback>
  DOTOPT_INLINE void multiply_slice(Accumulator<Config>& total, const Buffers& buffers, Work work,
                                    Slice slice, Callback once_begun) {
    left_.begin(slice);
    if constexpr (kBlockDepth == 0) {
      multiply_range<kOrdered, Left::kSliceDepth>(total, buffers, slice, 0, once_begun);
    } else {
#pragma unroll
      for (u32 first = 0; first < Left::kSliceDepth; first += kBlockDepth) {
        Accumulator<Config, typename Config::Sum> block = {};
        multiply_range<kOrdered, kBlockDepth>(block, buffers, slice, first, once_begun);
        terms_.add(total, block, left_.sides, buffers, work, slice, first, 0, [] {});
      }
    }
  }

  template <bool kOrdered, u32 kDepth, class Sums, class Buffers, class Callback>
  DOTOPT_INLINE void multiply_range(Sums& sums, const Buffers& buffers, Slice slice, u32 first,
                                    Callback once_begun) {
#pragma unroll
    for (u32 start = first; start < first + kDepth; start += kSteps * kMmaDepth<Left>) {
      Fragment<Left> fragments[kSteps];
#pragma unroll
      for (u32 step = 0; step < kSteps; ++step) {
        const u32 depth = start + step * kMmaDepth<Left>;
        left_.template convert<kOrdered>(fragments[step], buffers, slice, depth);
        left_.fetch(depth + kMmaDepth<Left>);
      }
      right_.multiply(sums, fragments, slice, start);
      if (start == 0) once_begun();
    }
  }

  const u32 shared_;
  const Seat<Config> seat_;
  Prologue<Left> left_;
  const RightReader<Config> right_;
  const BlockTerms<Config> terms_;
};

}  // namespace dotopt
