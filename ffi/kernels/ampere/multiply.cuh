// What a wgmma does, for GPUs that lack it: each warp loads the right operand for itself.
#pragma once

#include "dot/prologue.cuh"
#include "ptx/mma.cuh"

namespace dotopt {

template <class Config>
class WarpMultiplier {
  using Left = typename Config::Left;
  using Payload = typename Config::Right::Payload0;
  static constexpr bool kIsSparse = Left::kStretch > 1;
  static constexpr Number kType = Config::kMultipliesBf16 ? Number::kBf16 : Number::kF16;
  static constexpr u32 kGroupColumns = 8;
  static_assert(Payload::kDepthContiguous && Payload::kPanelWidth == 128, "lines are columns");

  const u32 address_;

 public:
  DOTOPT_INLINE WarpMultiplier(u32 tile, u32 first_depth, Lane lane)
      : address_(tile +
                 (kIsSparse
                      ? Tile<Payload>::offset(lane.index % 8, first_depth + lane.index / 8 * 8)
                      : Tile<Payload>::offset(lane.quad, first_depth + 2 * lane.pair))) {}

  // Adds a term of the fragment, times the right operand at `depth`, to kHalves of the sums.
  template <u32 kColumns, u32 kHalves, u32 kLanePair, class Sums>
  DOTOPT_INLINE void multiply(Sums& sums, const Fragment<Left>& fragment, u32 term, u32 first_half,
                              u32 depth, bool accumulate) const {
#pragma unroll
    for (u32 column = 0; column < kColumns; column += kGroupColumns) {
      u32 right[4];
      if constexpr (kIsSparse) {
        load_matrices(right, Tile<Payload>::step(address_, column, depth));
      } else {
        load_shared<1>(&right[0], Tile<Payload>::step(address_, column, depth));
        load_shared<1>(&right[1], Tile<Payload>::step(address_, column, depth + kPartDepth<Left>));
      }
#pragma unroll
      for (u32 half = first_half; half < first_half + kHalves; ++half) {
        float* four = &sums.half(half)[column / 2];
        if (!accumulate) four[0] = four[1] = four[2] = four[3] = 0;
        const auto left = fragment.operand(half, term);
        if constexpr (kIsSparse) {
          sparse_mma<kType, kLanePair>(four, left.at, right, fragment.positions[half]);
        } else {
          mma<kType, kType>(four, left.at, right);
        }
      }
    }
  }
};

}  // namespace dotopt
