// Side values: the parts of a prologue that do not depend on the payload, such as scales and
// zeros. They are constant over kSideSpan of depth. The producer evaluates them from arrays of any
// layout, and leaves them in shared memory as [span][side][quad][slot], a word each.
//
// One buffer serves several stages. Scales stored [N, groups] have a row's spans side by side, so
// reading one stage's at a time would fetch a whole sector for every two bytes.
#pragma once

#include "hopper/readers.cuh"
#include "ptx/warpgroup.cuh"

namespace dotopt {

template <class Feed>
struct Sides {
  static constexpr u32 kCount = Feed::kSideCount;
  static constexpr u32 kArraySize = kCount > 0 ? kCount : 1;

  u32 words[kArraySize][kQuadRows];

  static DOTOPT_INLINE constexpr u32 distance(u32 depth) {
    return Feed::kSideSpans > 1 ? depth / Feed::kSideSpan * Feed::kSideSpanBytes : 0;
  }

  static DOTOPT_INLINE constexpr u32 offset(u32 depth, u32 side, u32 row) {
    return Feed::kSidesOffset + distance(depth) + side * kSideBytes + row * sizeof(u32);
  }

  DOTOPT_INLINE void load(u32 quad_address, u32 depth) {
#pragma unroll
    for (u32 side = 0; side < kCount; ++side) {
      load_shared<4>(words[side], quad_address + distance(depth) + side * kSideBytes);
    }
  }

  template <u32 kThreads, u32 kInFlight, class Buffers>
  static DOTOPT_INLINE void fill(u32 to, const Buffers& buffers, u32 free, u32 depth, u32 thread) {
    if constexpr (kCount > 0) {
      constexpr u32 kRounds = ceil_div(kItems, kThreads);
      // All the loads of a batch are in flight together, as far as the producer's registers go.
      constexpr u32 kBatch = ceil_div(kRounds, ceil_div(kRounds, kInFlight / kCount));
#pragma unroll 1
      for (u32 first = 0; first < kItems; first += kBatch * kThreads) {
        u32 values[kBatch][kCount];
        pin(thread);  // or every item's addresses are worked out once and kept, which spills
#pragma unroll
        for (u32 i = 0; i < kBatch; ++i) {
          const Place place(first + i * kThreads + thread);
          Feed::sides(buffers, smaller(free + place.row, Feed::kExtent - 1),
                      smaller(depth + place.depth, Feed::kDepth - 1), values[i]);
        }
        pin(thread);
#pragma unroll
        for (u32 i = 0; i < kBatch; ++i) {
          const u32 item = first + i * kThreads + thread;
          const Place place(item);
          const u32 slot_row = place.row ^ twist<Feed>(place.row / kQuadRows);
#pragma unroll
          for (u32 side = 0; side < kCount; ++side) {
            if (item < kItems) store_shared(to + offset(place.depth, side, slot_row), values[i][side]);
          }
        }
      }
    }
  }

 private:
  static constexpr u32 kSideBytes = Feed::kTileExtent * sizeof(u32);
  static constexpr u32 kItems = Feed::kSideSpans * Feed::kTileExtent;

  // Neighbouring lanes take neighbours in global memory.
  struct Place {
    u32 row, depth;
    DOTOPT_INLINE explicit Place(u32 item)
        : row(Feed::kSidesDepthContiguous ? item / Feed::kSideSpans : item % Feed::kTileExtent),
          depth((Feed::kSidesDepthContiguous ? item % Feed::kSideSpans : item / Feed::kTileExtent) *
                Feed::kSideSpan) {}
  };
};

}  // namespace dotopt
