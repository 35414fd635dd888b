// Side values: the parts of a prologue or of a block's term that depend on no payload, such as
// scales and zeros. They are evaluated from arrays of any layout, and left in shared memory.
//
// A grid of them has a value for each position along one axis, and is constant over spans of the
// other. It is stored as [span][word][position]. Scales for groups of K make a grid with rows for
// positions; in the gradient of that layer they make one with depths for positions.
//
// One buffer serves several stages. Scales stored [N, groups] have a row's spans side by side, so
// reading one stage's at a time would fetch a whole sector for every two bytes.
#pragma once

#include "dot/lanes.cuh"
#include "dot/schedule.cuh"
#include DOTOPT_LAYER(memory)
#include DOTOPT_LAYER(shuffle)
#include DOTOPT_LAYER(sums)

namespace dotopt {

template <class Grid>
struct Sides {
  static constexpr u32 kWordBytes = Grid::kPositions * sizeof(u32);
  static constexpr u32 kBrick = 4;
  static constexpr u32 kCopyBytes =
      Grid::kSpans * Grid::kSpanBytes + Grid::kSpans / kBrick * Grid::kBrickPadding;

  // `across` counts elements, not spans.
  static DOTOPT_INLINE constexpr u32 distance(u32 across, u32 position) {
    const u32 span = Grid::kSpans > 1 ? across / Grid::kSpan : 0;
    return span * Grid::kSpanBytes + span / kBrick * Grid::kBrickPadding + position * sizeof(u32);
  }

  // Every word of `kCount` adjacent positions.
  template <u32 kCount>
  static DOTOPT_INLINE void load(u32 (*words)[kCount], u32 address) {
#pragma unroll
    for (u32 word = 0; word != Grid::kWords; ++word) {
      load_shared<kCount>(words[word], address + word * kWordBytes);
    }
  }

  // Position p is stored at place(p). A thread takes bricks of four neighbours in global memory,
  // which often come in one load.
  template <u32 kThreads, bool kInOrder, class Buffers, class Place>
  static DOTOPT_INLINE void fill(u32 to, const Buffers& buffers, u32 along, u32 across, u32 thread,
                                 Place place) {
    if constexpr (Grid::kWords > 0) {
      if (kThreads > kBricks && thread >= kBricks) return;
      // All the loads of a batch are in flight together, as far as registers go.
      constexpr u32 kBatch = smaller(ceil_div(kBricks, kThreads), Grid::kBricksInFlight);
#pragma unroll 1
      for (u32 first = 0; first < kBricks; first += kBatch * kThreads) {
        pin(thread);  // or every brick's addresses are worked out once and kept, which spills
        const auto brick = [&](u32 i) {
          const u32 number = first + i * kThreads + thread % kThreads;
          return Brick(kBricks % (kBatch * kThreads) ? smaller(number, kBricks - 1) : number);
        };
        u32 values[kBatch][Grid::kWords][kBrick];
#pragma unroll
        for (u32 i = 0; i < kBatch; ++i) brick(i).evaluate(values[i], buffers, along, across);
#pragma unroll
        for (u32 i = 0; i < kBatch; ++i) brick(i).template store<kInOrder>(values[i], to, place);
      }
    }
  }

 private:
  static constexpr bool kBrickOfSpans = Grid::kSpansContiguous && Grid::kSpans % kBrick == 0;
  static constexpr u32 kBricks = Grid::kPositions * Grid::kSpans / kBrick;

  struct Brick {
    static constexpr u32 kInLine = (kBrickOfSpans ? Grid::kSpans : Grid::kPositions) / kBrick;
    const u32 position, across;

    DOTOPT_INLINE explicit Brick(u32 number)
        : position(kBrickOfSpans ? number / kInLine : number % kInLine * kBrick),
          across((kBrickOfSpans ? number % kInLine * kBrick : number / kInLine) * Grid::kSpan) {}

    // A whole brick is moved inside the array as one, and the generated code steps through it.
    template <u32 kExtent, u32 kStep>
    static DOTOPT_INLINE u32 inside(u32 first, u32 i) {
      constexpr u32 kLength = kBrick * kStep;
      if constexpr (!Grid::kWholeBricks) return smaller(first + i * kStep, kExtent - 1);
      return smaller(first / kLength, kExtent / kLength - 1) * kLength;
    }

    template <class Buffers>
    DOTOPT_INLINE void evaluate(u32 (*values)[kBrick], const Buffers& buffers, u32 first_along,
                                u32 first_across) const {
      const u32 along = first_along + position, over = first_across + across;
#pragma unroll
      for (u32 i = 0; i < kBrick; ++i) {
        const u32 step = Grid::kWholeBricks ? i : 0;
        u32 words[Grid::kWords];
        if constexpr (kBrickOfSpans) {
          Grid::evaluate(buffers, smaller(along, Grid::kAlong - 1),
                         inside<Grid::kAcross, Grid::kSpan>(over, i), step, words);
        } else {
          Grid::evaluate(buffers, inside<Grid::kAlong, 1>(along, i),
                         smaller(over, Grid::kAcross - 1), step, words);
        }
#pragma unroll
        for (u32 word = 0; word < Grid::kWords; ++word) values[word][i] = words[word];
      }
    }

    template <bool kInOrder, class Place>
    DOTOPT_INLINE void store(const u32 (*values)[kBrick], u32 buffer, Place place) const {
#pragma unroll
      for (u32 word = 0; word < Grid::kWords; ++word) {
        const u32 to = buffer + Grid::kOffset + word * kWordBytes + distance(across, 0);
        if constexpr (kInOrder && !kBrickOfSpans) {
          store_shared(to + distance(0, position), values[word]);
        } else {
#pragma unroll
          for (u32 i = 0; i < kBrick; ++i) {
            store_shared(to + (kBrickOfSpans ? distance(i * Grid::kSpan, place(position))
                                             : distance(0, place(position + i))),
                         values[word][i]);
          }
        }
      }
    }
  };
};

template <class Feed, u32 kThreads, class Buffers>
DOTOPT_INLINE void fill_row_sides(u32 to, const Buffers& buffers, u32 row, u32 across, u32 thread) {
  Sides<typename Feed::RowSides>::template fill<kThreads, !Feed::kTwisted>(
      to, buffers, row, across, thread, [](u32 at) { return at ^ twist<Feed>(at / kQuadRows); });
}

// Fills one buffer for both operands, from `depth` on.
template <class Config, u32 kThreads, class Buffers>
DOTOPT_INLINE void fill_sides(u32 to, const Buffers& buffers, Work work, u32 depth, u32 thread) {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  using Order = typename Config::Order;
  Buffers placed = buffers;
  placed.facing = smaller(work.column, Right::kExtent - 1);
  if constexpr (!Left::kGathers)
    fill_row_sides<Left, kThreads>(to, placed, work.row, depth, thread);
  Sides<typename Left::DepthSides>::template fill<kThreads, Order::kRegisters == 1>(
      to, buffers, depth, work.row, thread, [](u32 at) { return Order::position(at); });
  if constexpr (Config::kBlockDepth == 0) {
    fill_row_sides<Right, kThreads>(to, buffers, work.column, depth, thread);
  } else {
    using Columns = typename Right::RowSides;
#pragma unroll 1
    for (u32 copy = 0; copy < Columns::kCopies; ++copy) {
      placed.facing = smaller(work.row + copy * kWarpgroupRows, Left::kExtent - 1);
      Sides<Columns>::template fill<kThreads, false>(to + copy * Sides<Columns>::kCopyBytes, placed,
                                                     work.column, depth, thread,
                                                     SumOrder<Config>::side_place);
    }
  }
}

}  // namespace dotopt
