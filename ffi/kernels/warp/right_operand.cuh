// Each warp loads the right operand from shared memory for itself, four parts of depth at a time.
#pragma once

#include "dot/reorder.cuh"
#include DOTOPT_LAYER(multiply)

namespace dotopt {

template <class Config>
class RightReader {
  using Left = typename Config::Left;
  using Payload = typename Config::Right::Payload0;
  using Stored = Tile<Payload>;
  static constexpr u32 kPart = kPartDepth<Left>;
  // Adjacent depths that a lane loads at once, if that is more than a word.
  static constexpr u32 kRun = Config::kReordersInTile ? Config::Order::kRun / 4
                              : kLanesTakeWholeBlocks && Left::kStretch > 1 ? 4
                                                                            : 0;

 public:
  DOTOPT_INLINE explicit RightReader(Seat<Config> seat)
      : pair_(seat.lane.pair),
        transposed_(seat.lane),
        offset_(keep(Payload::kTileOffset +
                     first_offset(seat.first_depth() * kRightDepths<Config>, seat.lane))) {}

  // Adds to the sums the fragments from `first` on, each term of which meets each of the right's.
  template <u32 kSteps, class Sums>
  DOTOPT_INLINE void multiply(Sums& sums, const Fragment<Left> (&fragments)[kSteps], Slice slice,
                              u32 first) const {
    constexpr u32 kTerms = Config::Right::kTerms, kParts = 2 * Left::kStretch;
#pragma unroll
    for (u32 column = 0; column < Config::Right::kTileExtent; column += kWarpQuads) {
      u32 words[4];
#pragma unroll
      for (u32 i = 0; i < kSteps * kTerms; ++i) {
        const u32 depth = first + i / kTerms * kMmaDepth<Left>;
        const u32 part = first * kRightDepths<Config> / kPart + i * kParts;
        if (i == 0 || part % 4 == 0)
          load(words, Stored::step(slice.stage + offset_, column, part / 4 * 4 * kPart));
        u32* right = &words[part % 4];
        if constexpr (Left::kHasRaggedDepth) zero_outside(right, slice.start + depth, slice.inside);
#pragma unroll
        for (u32 term = 0; term < Left::kTerms; ++term) {
          multiply_columns<Config>(sums, column, fragments[i / kTerms], term, depth, right);
        }
      }
    }
  }

 private:
  static DOTOPT_INLINE u32 first_offset(u32 depth, Lane lane) {
    if constexpr (!Payload::kDepthContiguous)
      return TransposedWords<Config>::first_offset(depth, lane);
    if constexpr (kRun > 0) return Stored::offset(lane.quad, depth + kRun * lane.pair);
    return FourWords<Payload>::first_offset(
        lane, [&](u32 column, u32 part) -> Element { return {column, depth + part * kPart}; });
  }

  DOTOPT_INLINE void load(u32 (&words)[4], u32 address) const {
    if constexpr (!Payload::kDepthContiguous) {
      transposed_.load(words, address);
    } else if constexpr (kRun == 0) {
      FourWords<Payload>::load(words, address,
                               [](u32 part) -> Element { return {0, part * kPart}; });
    } else {
#pragma unroll
      for (u32 i = 0; i < 4; i += kRun / 2)
        load_shared<kRun / 2>(&words[i], Stored::step(address, 0, i * kPart));
      if constexpr (Config::kReordersInTile)
        reorder_words<kRun>(words, {words[0], words[1], words[2], words[3]});
    }
  }

  // Zeros in the left operand would not do, since another group's values need not be finite.
  DOTOPT_INLINE void zero_outside(u32* parts, u32 start, Span span) const {
#pragma unroll
    for (u32 part = 0; part < 2; ++part) {
      parts[part] &= span.bits_inside<Left::kValues>(start + part * kPart + Left::kValues * pair_);
    }
  }

  const u32 pair_;
  const TransposedWords<Config> transposed_;
  const u32 offset_;
};

}  // namespace dotopt
