// AMD's twin of ptx/multiply.cuh, for sixteen columns. Each slot of the quads is one MFMA.
//
// A lane's two words are not adjacent in depth, as the instruction has them. A sum does not mind
// that, since both operands agree.
#pragma once

#include "amd/mfma.cuh"
#include "dot/prologue.cuh"

namespace dotopt {

constexpr bool kLanesTakeWholeBlocks = true;

// There is no transposing load, so a lane picks its column from the words of two lines.
template <class Config>
class TransposedWords {
  using Payload = typename Config::Right::Payload0;
  static constexpr u32 kRun = 2 * Config::Left::kStretch;  // adjacent depths that a lane takes
  const u32 selector_;

 public:
  DOTOPT_INLINE explicit TransposedWords(Lane lane) : selector_(lane.quad % 2 ? 0x7632 : 0x5410) {}
  static DOTOPT_INLINE u32 first_offset(u32 depth, Lane lane) {
    return Tile<Payload>::offset(lane.quad, depth + kRun * lane.pair);
  }
  DOTOPT_INLINE void load(u32* words, u32 address) const {
    const auto line = [&](u32 value) {
      return load_shared_mergeable(
          Tile<Payload>::step(address, 0, value / kRun * 4 * kRun + value % kRun));
    };
#pragma unroll
    for (u32 i = 0; i < 4; ++i) words[i] = pick_bytes(line(2 * i), line(2 * i + 1), selector_);
  }
};

template <class Config, class Sums>
DOTOPT_INLINE void multiply_columns(Sums& sums, u32 column,
                                    const Fragment<typename Config::Left>& fragment, u32 term, u32,
                                    const u32* right) {
  constexpr Number kLeft = Config::Left::kNumber, kRight = Config::Right::kNumber;
#pragma unroll
  for (u32 slot = 0; slot < kQuadRows; ++slot) {
    const Vector<u32, 2> left{fragment.parts[0][slot][term], fragment.parts[1][slot][term]};
    auto four = sums.run(slot, column / 16);
    if constexpr (Config::Left::kStretch > 1) {
      static_assert(!Config::kSwapsMfmaOperands, "only the first operand can be sparse");
      four = sparse_mfma<kLeft>(left, fragment.positions[slot / 2] >> slot % 2 * 16,
                                {right[0], right[1], right[2], right[3]}, four);
    } else if constexpr (Config::kSwapsMfmaOperands) {
      four = mfma<kRight, kLeft>({right[0], right[1]}, left, four);
    } else {
      four = mfma<kLeft, kRight>(left, {right[0], right[1]}, four);
    }
#pragma unroll
    for (u32 i = 0; i < 4; ++i) sums.at(slot, column / 4 + i) = four.at[i];
  }
}

}  // namespace dotopt
