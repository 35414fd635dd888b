// Multiplies a warp's fragment by eight columns, with mma.sync.
#pragma once

#include "dot/prologue.cuh"
#include "ptx/mma.cuh"

namespace dotopt {

// Four parts of a right operand whose lines are depths.
template <class Config>
class TransposedWords {
  using Payload = typename Config::Right::Payload0;

 public:
  DOTOPT_INLINE explicit TransposedWords(Lane) {}
  static DOTOPT_INLINE u32 first_offset(u32 depth, Lane lane) {
    return Tile<Payload>::offset(0, depth + lane.index);
  }
  DOTOPT_INLINE void load(u32* words, u32 address) const {
    load_matrices_transposed(words, address);
  }
};

// Whether a lane takes the right operand's values of whole 2:4 blocks, and not a pair of each part.
constexpr bool kLanesTakeWholeBlocks = false;

// `right` has the words of one instruction, which is at `depth`.
template <class Config, class Sums>
DOTOPT_INLINE void multiply_columns(Sums& sums, u32 column,
                                    const Fragment<typename Config::Left>& fragment, u32 term,
                                    u32 depth, const u32* right) {
  constexpr Number kLeft = Config::Left::kNumber;
#pragma unroll
  for (u32 half = 0; half < 2; ++half) {
    auto* four = &sums.half(half)[column / 2];
    const auto left = fragment.operand(half, term);
    if constexpr (Config::Left::kStretch == 1) {
      mma<kLeft, Config::Right::kNumber>(four, left.at, right);
    } else if (depth % kChunkDepth == 0) {  // then a chunk's positions are with the first two lanes
      sparse_mma<kLeft, 0>(four, left.at, right, fragment.positions[half]);
    } else {
      sparse_mma<kLeft, 1>(four, left.at, right, fragment.positions[half]);
    }
  }
}

}  // namespace dotopt
