// Side values: the parts of a prologue that do not depend on the payload, such as scales and
// zeros. They are constant over kSideSpan of depth. The producer evaluates them from arrays of any
// layout, and leaves them in shared memory as [span][side][quad][slot], a word each.
//
// One buffer serves several stages. Scales stored [N, groups] have a row's spans side by side, so
// reading one stage's at a time would fetch a whole sector for every two bytes.
#pragma once

#include "hopper/readers.cuh"
#include "hopper/schedule.cuh"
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

  template <u32 kAllThreads, u32 kInFlight, class Buffers>
  static DOTOPT_INLINE void fill(u32 to, const Buffers& buffers, u32 free, u32 depth, u32 thread) {
    constexpr u32 kThreads = smaller(kAllThreads, kItems);
    if constexpr (kCount > 0) {
      if (thread >= kThreads) return;
      // All the loads of a batch are in flight together, as far as registers go.
      constexpr u32 kBatch = smaller(kItems / kThreads, kInFlight);
      static_assert(kItems % (kBatch * kThreads) == 0,
                    "powers of two make most addresses constants");
#pragma unroll 1
      for (u32 first = 0; first < kItems; first += kBatch * kThreads) {
        pin(thread);  // or every item's addresses are worked out once and kept, which spills
        const Place own(first + thread % kThreads);
        u32 values[kBatch][kCount];
#pragma unroll
        for (u32 i = 0; i < kBatch; ++i) {
          const Place step(i * kThreads);
          // Signed sums cannot wrap, so the compiler may fold the step into the load's address.
          const i32 row = i32(free + own.row) + i32(step.row);
          Feed::sides(buffers, kWholeTiles ? row : smaller(row, i32(Feed::kExtent - 1)),
                      smaller(depth + (own.depth | step.depth), Feed::kDepth - 1), values[i]);
        }
#pragma unroll
        for (u32 i = 0; i < kBatch; ++i) {
          const Place step(i * kThreads);
          const u32 slot_row = twisted(own.row) ^ twisted(step.row);
#pragma unroll
          for (u32 side = 0; side < kCount; ++side) {
            store_shared(to + offset(own.depth, side, slot_row) + distance(step.depth),
                         values[i][side]);
          }
        }
      }
    }
  }

 private:
  static constexpr u32 kSideBytes = Feed::kTileExtent * sizeof(u32);
  static constexpr u32 kItems = Feed::kSideSpans * Feed::kTileExtent;
  static constexpr bool kWholeTiles = Feed::kExtent % Feed::kTileExtent == 0;

  static DOTOPT_INLINE constexpr u32 twisted(u32 row) { return row ^ twist<Feed>(row / kQuadRows); }

  // Neighbouring lanes take neighbours in global memory.
  struct Place {
    u32 row, depth;
    DOTOPT_INLINE explicit Place(u32 item)
        : row(Feed::kSidesDepthContiguous ? item / Feed::kSideSpans : item % Feed::kTileExtent),
          depth((Feed::kSidesDepthContiguous ? item % Feed::kSideSpans : item / Feed::kTileExtent) *
                Feed::kSideSpan) {}
  };
};

// Fills one buffer for both operands, from `depth` on.
template <class Config, u32 kThreads, class Buffers>
DOTOPT_INLINE void fill_sides(u32 to, const Buffers& buffers, Work work, u32 depth, u32 thread) {
  constexpr u32 kInFlight = Config::kSideRowsInFlight;
  using Left = Sides<typename Config::Left>;
  using Right = Sides<typename Config::Right>;
  Left::template fill<kThreads, kInFlight>(to, buffers, work.row, depth, thread);
  Right::template fill<kThreads, kInFlight>(to, buffers, work.column, depth, thread);
}

}  // namespace dotopt
