// Permutes the depth of the right operand's tile in place, into the order in which whole words
// deliver the left operand. A sum does not mind the order. One warp keeps up with a narrow tile;
// a wide one goes through prepare.cuh.
#pragma once

#include "dot/lanes.cuh"
#include "dot/reorder.cuh"
#include "dot/tile.cuh"
#include "ptx/memory.cuh"

namespace dotopt {

// For one warp. A task is eight columns of one chunk.
template <class Feed, u32 kWordCodes>
DOTOPT_INLINE void reorder_tile(u32 tile, Lane lane) {
  using Payload = typename Feed::Payload0;
  constexpr u32 kWords = kWordCodes / 2;     // of this operand, that match one word of the other
  constexpr u32 kRunDepth = 4 * kWordCodes;  // what the words of a quad's four lanes cover
  constexpr u32 kChunks = Feed::kTileDepth / kChunkDepth;
  // Neighbouring quads take columns four apart, which the swizzle puts in different banks.
  const auto column = [](u32 quad) { return quad / 2 + quad % 2 * 4; };
  const u32 from = tile + Tile<Payload>::offset(column(lane.quad), kWordCodes * lane.pair);
  const u32 to = tile + Tile<Payload>::offset(column(lane.index % 8), lane.index / 8 * 8);
#pragma unroll
  for (u32 first = 0; first < Feed::kTileExtent; first += 8) {
    const u32 lines = first * Tile<Payload>::kWidth;
    u32 words[kChunks][4];
#pragma unroll
    for (u32 depth = 0; depth < Feed::kTileDepth; depth += kRunDepth) {
      load_shared<kWords>(&words[depth / kChunkDepth][depth % kChunkDepth / 8],
                          Tile<Payload>::step(from, 0, depth) + lines);
    }
#pragma unroll
    for (u32 chunk = 0; chunk < kChunks; ++chunk) {
      u32 pairs[4];
      reorder_words<kWordCodes>(pairs, words[chunk]);
      store_matrices(Tile<Payload>::step(to, 0, chunk * kChunkDepth) + lines, pairs);
    }
  }
}

}  // namespace dotopt
