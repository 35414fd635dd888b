// Zeroes what lies outside a group's depth in the right operand's tile. Zeros in the left operand
// would not do, since another group's values need not be finite.
#pragma once

#include "dot/lanes.cuh"
#include "dot/span.cuh"
#include "dot/tile.cuh"
#include "ptx/memory.cuh"

namespace dotopt {

// For one warp. The tile starts at depth `start`.
template <class Feed>
DOTOPT_INLINE void mask_tile(u32 tile, u32 start, Span inside, Lane lane) {
  using Payload = typename Feed::Payload0;
  constexpr u32 kLineVectors = Payload::kLineBytes / 16, kStep = kMmaDepth<Feed>;
#pragma unroll 4
  for (u32 vector = lane.index; vector < Payload::kLines * kLineVectors; vector += kWarpLanes) {
    const u32 line = vector / kLineVectors, along = vector % kLineVectors * 4 * Feed::kValues;
    u32 words[4] = {};
    if constexpr (Payload::kDepthContiguous) {
      const u32 address = tile + Tile<Payload>::offset(line, along);
      const u32 depth = start + along / (kStep * Feed::kTerms) * kStep + along % kStep;
      load_shared<4>(words, address);
#pragma unroll
      for (u32 i = 0; i < 4; ++i) {
        words[i] &= inside.bits_inside<Feed::kValues>(depth + i * Feed::kValues);
      }
      store_shared(address, words);
    } else if (!inside.holds(start + line)) {
      store_shared(tile + Tile<Payload>::offset(along, line), words);
    }
  }
}

}  // namespace dotopt
