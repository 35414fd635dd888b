// The main loop: convert a fragment of the left operand while the tensor cores multiply others.
#pragma once

#include "hopper/accumulator.cuh"
#include "hopper/right_operand.cuh"

namespace dotopt {

template <class Config>
class Consumer {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  static constexpr u32 kSliceDepth = Seat<Config>::kSliceDepth;
  static constexpr u32 kBlockDepth = Config::kBlockDepth;  // 0 unless blocks have an expression
  static constexpr bool kHasSides = Config::kSideBuffers > 0;

 public:
  DOTOPT_INLINE Consumer(u32 shared, Seat<Config> seat)
      : seat_(seat),
        stages_{shared},
        sides_{shared},
        left_(seat.first_row(), seat.first_depth(), seat.lane),
        right_(shared, seat) {}

  template <class Buffers>
  DOTOPT_INLINE void multiply(Accumulator<Config>& total, const Buffers& buffers, Work work) {
    total = {};
    pin(total.halves);
    Accumulator<Config> block = {};
    Barrier last_stage{};

#pragma unroll 1
    for (u32 stage_start = work.begin; stage_start < work.end; stage_start += Left::kTileDepth) {
      const u32 side_depth = (stage_start - work.begin) % Config::kSideDepth;
      if (kHasSides && side_depth == 0) sides_.full().wait(sides_.lap);
      stages_.full().wait(stages_.lap);
      const Slice slice{stages_.buffer(), sides_.buffer(), side_depth,
                        stage_start + seat_.first_depth()};
      const auto right = right_.prepare(slice);
      left_.begin(slice);
#pragma unroll
      for (u32 depth = 0; depth < kSliceDepth; depth += kMmaDepth) {
        Fragment fragment;
        left_.convert(fragment, slice, depth);
        if constexpr (kBlockDepth == 0) {
          issue(total, fragment, right.at(depth), true);
        } else {
          issue(block, fragment, right.at(depth), depth % kBlockDepth != 0);
        }
        // ptxas reuses the previous stage's fragments after this stage's first wait, whatever its
        // count, so that wait has to finish them.
        if (depth == 0) {
          wgmma_wait<1>();
          if (!Config::kDrainsEachStage && stage_start != work.begin) release(last_stage);
        } else {
          wgmma_wait<2>();
        }
        if constexpr (kBlockDepth != 0) {
          if ((depth + kMmaDepth) % kBlockDepth == 0) {
            add_block(total, block, buffers, work, slice.start + depth);
          }
        }
      }
      last_stage = stages_.empty();
      stages_.advance();
      const bool sides_used_up = side_depth + Left::kTileDepth == Config::kSideDepth ||
                                 stage_start + Left::kTileDepth == work.end;
      if (kHasSides && sides_used_up) {
        release(sides_.empty());
        sides_.advance();
      }
      if constexpr (Config::kDrainsEachStage) {
        wgmma_wait<0>();
        release(last_stage);
      }
    }
    if constexpr (kBlockDepth == 0) total.settle(zero());
    if constexpr (!Config::kDrainsEachStage) release(last_stage);
  }

 private:
  static DOTOPT_INLINE void issue(Accumulator<Config>& sums, Fragment& fragment, u64 right,
                                  bool accumulate) {
    pin(fragment);
    wgmma_fence();
#pragma unroll
    for (u32 half = 0; half < 2; ++half) {
      const u32 left[4] = {fragment[0][2 * half], fragment[0][2 * half + 1], fragment[1][2 * half],
                           fragment[1][2 * half + 1]};
      Config::wgmma(sums.halves[half], left, right, accumulate);
    }
    wgmma_commit();
  }

  template <class Buffers>
  DOTOPT_INLINE void add_block(Accumulator<Config>& total, Accumulator<Config>& block,
                               const Buffers& buffers, Work work, u32 depth) {
    block.settle(zero());
    const bool inside = Left::kDepth % Left::kTileDepth == 0 || depth < Left::kDepth;
#pragma unroll
    for (u32 index = 0; index < Accumulator<Config>::kLaneColumns; ++index) {
      const u32 position = Accumulator<Config>::position(index, seat_.lane);
      const u32 at_column = smaller(work.column + right_.column(position), Right::kExtent - 1);
#pragma unroll
      for (u32 slot = 0; slot < kQuadRows; ++slot) {
        const u32 at_row = row_inside<Left::kExtent>(work.row + seat_.quad_row(),
                                                     slot ^ twist<Left>(seat_.lane.quad));
        const float term =
            Config::block_term(buffers, at_row, at_column, smaller(depth, Left::kDepth - 1),
                               block.at(slot, index), left_.sides.words, slot);
        total.at(slot, index) += inside ? term : 0.0f;
      }
    }
    pin(total.halves);  // or the compiler puts this off, and runs out of registers for the blocks
  }

  DOTOPT_INLINE u32 zero() const { return Control<Config>{stages_.shared}.zero(); }

  DOTOPT_INLINE void release(Barrier empty) const {
    if (seat_.lane.index == 0) empty.arrive();
  }

  const Seat<Config> seat_;
  StageRing<Config> stages_;
  SideRing<Config> sides_;
  Prologue<Left, kSliceDepth> left_;
  RightOperand<Config> right_;
};

}  // namespace dotopt
