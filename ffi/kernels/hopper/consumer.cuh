// The main loop: convert a fragment of the left operand while the tensor cores multiply others.
#pragma once

#include "dot/blocks.cuh"
#include "hopper/right_operand.cuh"

namespace dotopt {

template <class Config>
class Consumer {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  static constexpr u32 kSliceDepth = Left::kSliceDepth;
  static constexpr bool kHasSides = Config::kSideBuffers > 0;

  // A wide tile has registers for only one half of a block's sums, and goes through the block once
  // for each half.
  static constexpr bool kHasBlocks = Config::kBlockDepth > 0;
  static constexpr u32 kPassDepth = kHasBlocks ? Config::kBlockDepth : kSliceDepth;
  static constexpr u32 kPassHalves = Config::kBlocksByHalves ? 1 : 2;
  // One half's 8-bit fragments for a whole block fit in registers, and are issued as one group.
  static constexpr bool kIssuesWholePass = Config::kBlocksByHalves && Left::kValues == 4;
  static constexpr u32 kGroupDepth = kIssuesWholePass ? kPassDepth : kMmaDepth<Left>;
  static constexpr u32 kGroupSteps = kGroupDepth / kMmaDepth<Left>;
  // From one pass's sums to the next pass is then what bounds the speed, so waiting for the next
  // stage is done while the tensor cores work.
  static constexpr bool kAwaitsEarly = Config::kBlocksByHalves && Config::kStages > 1;
  using BlockSums = Accumulator<Config, typename Config::Sum, kPassHalves>;

 public:
  DOTOPT_INLINE Consumer(u32 shared, Seat<Config> seat)
      : seat_(seat),
        stages_{shared},
        sides_{shared},
        left_(shared, seat.first_row(), seat.first_depth(), seat.lane),
        right_(shared, seat),
        terms_(seat) {}

  template <class Buffers>
  DOTOPT_INLINE void multiply(Accumulator<Config>& total, const Buffers& buffers, Work work) {
    bool ordered = true;
    if constexpr (Left::kGathers) {
      constexpr u32 kThreads = Seat<Config>::kThreads;
      named_barrier_sync(kConsumersBarrier, kThreads);  // the previous tile's table is done with
      ordered = gather_sides(stages_.shared, buffers, work, seat_);
      ordered =
          __all_sync(~0u, named_barrier_all(kConsumersBarrier, kThreads, ordered));  // as uniform
    }
    total = {};
    pin(total.halves);
    if constexpr (Config::kNarrowColumns > 0) {
      if (work.ragged.end - work.column <= Config::kNarrowColumns) {
        return multiply_stages<Loop<true, Config::kNarrowColumns>>(total, buffers, work);
      }
    }
    ordered ? multiply_stages<Loop<true>>(total, buffers, work)
            : multiply_stages<Loop<!Left::kGathers>>(total, buffers, work);
  }

 private:
  // A version of the main loop: for gathered groups that are in order or not, and for the whole
  // tile or for the few columns that a ragged group has in it.
  template <bool kInOrder, u32 kWidth = Right::kTileExtent>
  struct Loop {
    static constexpr bool kOrdered = kInOrder;
    static constexpr u32 kColumns = kWidth;
  };
  static_assert(!Config::kNarrowColumns || !(Left::kGathers || kHasBlocks), "two loops at most");

  template <class Version, class Buffers>
  DOTOPT_INLINE void multiply_stages(Accumulator<Config>& total, const Buffers& buffers,
                                     Work work) {
    BlockSums block = {};
    Barrier last_stage{};
    if constexpr (kAwaitsEarly) await_stage(true);

#pragma unroll 1
    for (u32 stage_start = work.begin; stage_start < work.end; stage_start += Left::kTileDepth) {
      const u32 side_depth = (stage_start - work.begin) % Config::kSideDepth;
      if constexpr (!kAwaitsEarly) await_stage(side_depth == 0);
      const bool is_last = stage_start + Left::kTileDepth == work.end;
      const bool sides_used_up = side_depth + Left::kTileDepth == Config::kSideDepth || is_last;
      const Barrier stage_used = stages_.empty(), sides_used = sides_.empty();
      const auto move_on = [&] {
        stages_.advance();
        if (kHasSides && sides_used_up) sides_.advance();
        if (kAwaitsEarly && !is_last) await_stage(sides_used_up);
      };
      const Slice slice{stages_.buffer(), sides_.buffer(), side_depth,
                        stage_start + seat_.first_depth(),
                        Left::kHasRaggedDepth ? work.ragged : Span{0, Left::kDepth}};
      const auto right = right_.prepare(buffers, slice);
      left_.begin(slice);
      if constexpr (kHasBlocks) {
#pragma unroll
        for (u32 first = 0; first < kSliceDepth; first += kPassDepth) {
#pragma unroll
          for (u32 half = 0; half < 2; half += kPassHalves) {
            pass<Version>(block, buffers, slice, right, first, half, [] {});
            const bool ends_stage = first + kPassDepth == kSliceDepth && half + kPassHalves == 2;
            if (ends_stage) move_on();
            add_block(total, block, buffers, work, slice, first, half, [&] {
              if (ends_stage) release_stage(stage_used);
            });
          }
        }
      } else {
        pass<Version>(total, buffers, slice, right, 0, 0, [&] {
          if (!Config::kDrainsEachStage && stage_start != work.begin) release_stage(last_stage);
        });
        move_on();
      }
      last_stage = stage_used;
      if (kHasSides && sides_used_up && seat_.lane.index == 0) sides_used.arrive();
      if constexpr (Config::kDrainsEachStage && !kHasBlocks) {
        wgmma_wait<0>();
        release_stage(last_stage);
      }
    }
    if constexpr (!kHasBlocks) {
      settle(total);
      if constexpr (!Config::kDrainsEachStage) release_stage(last_stage);
    }
  }

  DOTOPT_INLINE void await_stage(bool with_sides) const {
    if (kHasSides && with_sides) sides_.full().wait(sides_.lap);
    stages_.full().wait(stages_.lap);
  }

  // Issues kPassDepth from `first`. `on_earlier_done` runs once all earlier wgmmas have finished.
  template <class Version, class Sums, class Buffers, class Multiplier, class Callback>
  DOTOPT_INLINE void pass(Sums& sums, const Buffers& buffers, Slice slice, Multiplier right,
                          u32 first, u32 first_half, Callback on_earlier_done) {
#pragma unroll
    for (u32 start = first; start < first + kPassDepth; start += kGroupDepth) {
      Fragment<Left> fragments[kGroupSteps];
#pragma unroll
      for (u32 step = 0; step < kGroupSteps; ++step) {
        const u32 depth = start + step * kMmaDepth<Left>, next = depth + kMmaDepth<Left>;
        left_.template convert<Version::kOrdered>(fragments[step], buffers, slice, depth);
        const bool goes_again = next == first + kPassDepth && first_half + kPassHalves < 2;
        left_.fetch(goes_again ? first : next);
#pragma unroll
        for (u32 i = 0; i < kPassHalves; ++i) fragments[step].pin_half(first_half + i);
      }
      wgmma_fence();
#pragma unroll
      for (u32 step = 0; step < kGroupSteps; ++step) {
        const u32 depth = start + step * kMmaDepth<Left>;
        issue<Version::kColumns>(sums, fragments[step], right, depth, first_half,
                                 !kHasBlocks || depth != first);
      }
      wgmma_commit();
      // ptxas reuses the previous stage's fragments after this stage's first wait, whatever its
      // count, so that wait has to finish them.
      if (!kHasBlocks && start == first) {
        wgmma_wait<1>();
        on_earlier_done();
      } else if (!kHasBlocks || start + kGroupDepth < first + kPassDepth) {
        wgmma_wait<kPassHalves == 1 ? 3 : 2>();
      }
    }
  }

  // Multiplies each term of the left operand by each of the right one.
  template <u32 kColumns, class Sums, class Multiplier>
  static DOTOPT_INLINE void issue(Sums& sums, const Fragment<Left>& fragment, Multiplier right,
                                  u32 depth, u32 first_half, bool accumulate) {
#pragma unroll
    for (u32 i = 0; i < Left::kTerms * Right::kTerms; ++i) {
      const u32 term = i / Right::kTerms, right_term = i % Right::kTerms;
      const u32 at = depth * kRightDepths<Config> + right_term * Left::kStretch * kMmaDepth<Left>;
      const bool adds = accumulate || i > 0;
      // A chunk's positions are with the first pair of lanes, and then with the second.
      if (Left::kStretch == 1 || depth % kChunkDepth == 0) {
        right.template multiply<kColumns, kPassHalves, 0>(sums, fragment, term, first_half, at,
                                                          adds);
      } else {
        right.template multiply<kColumns, kPassHalves, 1>(sums, fragment, term, first_half, at,
                                                          adds);
      }
    }
  }

  // Waits for the block's sums, and then calls `on_done`.
  template <class Buffers, class Callback>
  DOTOPT_INLINE void add_block(Accumulator<Config>& total, BlockSums& block, const Buffers& buffers,
                               Work work, Slice slice, u32 first, u32 first_half,
                               Callback on_done) {
    terms_.add(total, block, left_.sides, buffers, work, slice, first, first_half, [&] {
      Config::kBlockTermRounds ? settle(block) : wait(block);
      on_done();
    });
  }

  template <class Sums>
  static DOTOPT_INLINE void wait(Sums& sums) {
    wgmma_wait<0>();
    pin(sums.halves);
  }

  // The ptxas of CUDA 13.0 can move a rounding of the sums above the wait for them, so they are
  // made to depend on a zero that is loaded after it.
  template <class Sum, u32 kHalves>
  DOTOPT_INLINE void settle(Accumulator<Config, Sum, kHalves>& sums) const {
    wait(sums);
    const Sum zero =
        __builtin_bit_cast(Sum, load_shared_volatile(Control<Config>{stages_.shared}.zero()));
#pragma unroll
    for (u32 i = 0; i < kHalves * 2 * BlockSums::kLaneColumns; ++i)
      sums.halves[i % kHalves][i / kHalves] += zero;
  }

  // Every block that shares the left tile writes into this one's stage.
  DOTOPT_INLINE void release_stage(Barrier empty) const {
    if (seat_.lane.index >= Config::kSharers) return;
    Config::kSharers > 1 ? arrive_in_block(empty, seat_.lane.index) : empty.arrive();
  }

  const Seat<Config> seat_;
  StageRing<Config> stages_;
  SideRing<Config> sides_;
  Prologue<Left> left_;
  RightOperand<Config> right_;
  const BlockTerms<Config> terms_;
};

}  // namespace dotopt
