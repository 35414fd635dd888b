// Runs an operand's prologue in registers, for one warp's rows of one slice of a stage.
#pragma once

#include "dot/readers.cuh"
#include "dot/tables.cuh"

namespace dotopt {

// The registers for one instruction's depth.
template <class Feed>
struct Fragment {
  u32 parts[2][kQuadRows][Feed::kTerms];
  u32 positions[2];  // for each half of the slots, if the operand is the kept values of a 2:4 one

  DOTOPT_INLINE Vector<u32, 4> operand(u32 half, u32 term) const {
    return {parts[0][2 * half][term], parts[0][2 * half + 1][term], parts[1][2 * half][term],
            parts[1][2 * half + 1][term]};
  }

  DOTOPT_INLINE void pin_half(u32 half) {
#pragma unroll
    for (u32 i = 0; i < 4; ++i) pin(parts[i % 2][2 * half + i / 2]);
    if constexpr (Feed::kStretch > 1) pin(positions[half]);
  }
};

// A depth group's share of one stage.
struct Slice {
  u32 stage, side_buffer;
  u32 side_depth;  // of the stage, within what the side buffer covers
  u32 start;       // of the slice, within the dot's depth
  Span inside;     // the depth that counts
};

// What a generated prologue reads besides its codes.
template <class Feed>
struct SideValues {
  // Only gathered sides differ between the two depths of a register.
  u32 of_rows[2][larger(Feed::RowSides::kWords, 1u)][kQuadRows];
  u32 of_depths[larger(Feed::DepthSides::kWords, 1u)][Feed::kValues];
  CodeTable<Feed> table;
};

template <class Feed>
class Prologue {
  using RowSides = Sides<typename Feed::RowSides>;
  using DepthSides = Sides<typename Feed::DepthSides>;
  static constexpr u32 kDepthWords = Feed::DepthSides::kWords;

 public:
  SideValues<Feed> sides;

  DOTOPT_INLINE Prologue(u32 shared, u32 first_row, u32 first_depth, Lane lane)
      : sides{{}, {}, {shared, lane}},
        lane_(lane),
        readers_(first_row, first_depth, lane),
        rows_offset_(keep(Feed::RowSides::kOffset + (Feed::kGathers ? shared : 0) +
                          RowSides::distance(Feed::kGathers ? 0 : first_depth,
                                             first_row + lane.quad * kQuadRows))),
        depths_offset_(Feed::DepthSides::kOffset +
                       DepthSides::distance(first_row + lane.quad * kQuadRows,
                                            first_depth + Feed::kValues * lane.pair)) {}

  DOTOPT_INLINE void begin(Slice slice) {
    stage_ = slice.stage;
    rows_ = slice.side_buffer + rows_offset_ + RowSides::distance(slice.side_depth, 0);
    depths_ = slice.side_buffer + depths_offset_ + DepthSides::distance(0, slice.side_depth);
    fetch(0);
  }

  // Converts one instruction's depth of the slice, which must have been fetched.
  template <bool kOrdered = true, class Buffers>
  DOTOPT_INLINE void convert(Fragment<Feed>& fragment, const Buffers& buffers, Slice slice,
                             u32 depth) {
#pragma unroll
    for (u32 part = 0; part < 2; ++part) {
      const u32 at = depth + part * kPartDepth<Feed>;
      load_sides<kOrdered>(at, part);
#pragma unroll
      for (u32 slot = 0; slot < kQuadRows; ++slot) {
        Feed::convert(buffers, readers_.codes(slot, at).at, sides, slot,
                      fragment.parts[part][slot]);
      }
    }
    if constexpr (Feed::kStretch > 1) {
#pragma unroll
      for (u32 half = 0; half < 2; ++half)
        fragment.positions[half] = readers_.positions(half, depth);
    }
    if constexpr (Feed::kHasRaggedDepth ||
                  (Feed::kHasPrologue && Feed::kDepth % Feed::kTileDepth != 0)) {
      zero_outside(fragment, slice.start + depth, slice.inside);
    }
  }

  // Starts the loads for the next call of `convert`, so that they overlap a multiplication.
  DOTOPT_INLINE void fetch(u32 depth) {
    if (depth == Feed::kSliceDepth) return;
    if (depth % kChunkDepth == 0) readers_.load(stage_, depth);
#pragma unroll
    for (u32 part = 0; part < 2; ++part) {
      DepthSides::load(fetched_[part],
                       depths_ + DepthSides::distance(0, depth + part * kPartDepth<Feed>));
    }
  }

 private:
  template <bool kOrdered>
  DOTOPT_INLINE void load_sides(u32 depth, u32 part) {
#pragma unroll
    for (u32 i = 0; i != kDepthWords * Feed::kValues; ++i) {
      const u32 word = i / Feed::kValues, value = i % Feed::kValues;
      sides.of_depths[word][value] = fetched_[part][word][value];
    }
    if constexpr (!Feed::kGathers) {
      if (depth % Feed::RowSides::kSpan == 0) {
        RowSides::load(sides.of_rows[0], rows_ + RowSides::distance(depth, 0));
      }
    } else if (!kOrdered || depth % Feed::kOrderedSpan == 0) {
      // The first word of a depth says where its group is in the table.
      RowSides::load(sides.of_rows[0], rows_offset_ + sides.of_depths[0][0]);
      if constexpr (!kOrdered)
        RowSides::load(sides.of_rows[1], rows_offset_ + sides.of_depths[0][1]);
#pragma unroll
      for (u32 i = 0; kOrdered && i != Feed::RowSides::kWords * kQuadRows; ++i) {
        sides.of_rows[1][i / kQuadRows][i % kQuadRows] =
            sides.of_rows[0][i / kQuadRows][i % kQuadRows];
      }
    }
  }

  // Past the end the codes are zero, but what a prologue makes of zero need not even be finite.
  DOTOPT_INLINE void zero_outside(Fragment<Feed>& fragment, u32 start, Span span) const {
    if (span.covers(start, kMmaDepth<Feed>)) return;
#pragma unroll
    for (u32 part = 0; part < 2; ++part) {
      const u32 at = start + part * kPartDepth<Feed> + Feed::kValues * lane_.pair;
      const u32 inside = span.bits_inside<Feed::kValues>(at);
#pragma unroll
      for (u32 i = 0; i < kQuadRows * Feed::kTerms; ++i) {
        fragment.parts[part][i % kQuadRows][i / kQuadRows] &= inside;
      }
    }
  }

  const Lane lane_;
  Readers<Feed> readers_;
  const u32 rows_offset_, depths_offset_;
  u32 stage_, rows_, depths_;
  u32 fetched_[2][larger(kDepthWords, 1u)][Feed::kValues];
};

}  // namespace dotopt
