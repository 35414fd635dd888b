// Side values: the parts of a prologue that do not depend on the payload, such as scales and
// zeros. They are constant over kSideSpan of depth. The producer evaluates them from arrays of any
// layout, and leaves them in shared memory as [span][side][quad][slot], a word each.
#pragma once

#include "hopper/readers.cuh"

namespace dotopt {

// A row of the quad at `first`, moved inside the array. Results of outside rows are never stored.
template <u32 kExtent>
DOTOPT_INLINE u32 row_inside(u32 first, u32 within) {
  // Moving the quad whole lets its four loads share one address.
  if constexpr (kExtent % kQuadRows == 0) return smaller(first, kExtent - kQuadRows) + within;
  return smaller(first + within, kExtent - 1);
}

template <class Feed>
struct Sides {
  static constexpr u32 kCount = Feed::kSideCount;
  static constexpr u32 kSpans = Feed::kTileDepth / Feed::kSideSpan;
  static constexpr u32 kQuads = Feed::kTileExtent / kQuadRows;
  static constexpr u32 kArraySize = kCount > 0 ? kCount : 1;

  u32 words[kArraySize][kQuadRows];

  static DOTOPT_INLINE constexpr u32 offset(u32 span, u32 side, u32 quad) {
    return ((span * kCount + side) * kQuads + quad) * sizeof(words[0]);
  }

  DOTOPT_INLINE void load(u32 quad_address, u32 span) {
#pragma unroll
    for (u32 side = 0; side < kCount; ++side) {
      load_shared<4>(words[side], quad_address + offset(span, side, 0));
    }
  }

  // One warp fills a whole stage.
  template <class Buffers>
  static DOTOPT_INLINE void fill(u32 to, const Buffers& buffers, u32 free, u32 depth, u32 lane) {
    if constexpr (kCount > 0) {
      constexpr u32 kRounds = kSpans * kQuads / kWarpLanes;
      // All the loads of a batch are in flight together, as far as the producer's registers go.
      constexpr u32 kBatch = smaller(kRounds, kCount == 1 ? 4u : kCount == 2 ? 2u : 1u);
      static_assert(kQuads % kWarpLanes == 0 && kRounds % kBatch == 0, "a round is a whole warp");
#pragma unroll 1
      for (u32 first_round = 0; first_round < kRounds; first_round += kBatch) {
        Sides batch[kBatch];
#pragma unroll
        for (u32 i = 0; i < kBatch; ++i) {
          const Place place((first_round + i) * kWarpLanes + lane);
          batch[i].evaluate(buffers, free, depth, place);
        }
#pragma unroll
        for (u32 i = 0; i < kBatch; ++i) {
          const Place place((first_round + i) * kWarpLanes + lane);
#pragma unroll
          for (u32 side = 0; side < kCount; ++side) {
            store_shared(to + offset(place.span, side, place.quad), batch[i].words[side]);
          }
        }
      }
    }
  }

 private:
  // Neighbouring lanes take neighbours in global memory, for arrays stored like the payload.
  struct Place {
    u32 span, quad;
    DOTOPT_INLINE explicit Place(u32 item)
        : span(Feed::kDepthContiguous ? item % kSpans : item / kQuads),
          quad(Feed::kDepthContiguous ? item / kSpans : item % kQuads) {}
  };

  template <class Buffers>
  DOTOPT_INLINE void evaluate(const Buffers& buffers, u32 free, u32 depth, Place place) {
    const u32 at_depth = smaller(depth + place.span * Feed::kSideSpan, Feed::kDepth - 1);
#pragma unroll
    for (u32 slot = 0; slot < kQuadRows; ++slot) {
      const u32 row =
          row_inside<Feed::kExtent>(free + place.quad * kQuadRows, slot ^ twist<Feed>(place.quad));
      Feed::sides(buffers, row, at_depth, words, slot);
    }
  }
};

}  // namespace dotopt
