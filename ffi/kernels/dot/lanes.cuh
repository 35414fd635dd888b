// Which elements of the left operand a lane holds.
//
// The tensor cores fix the depths: a register has kValues adjacent ones, and a quad's four lanes
// make up a part, which is half of one instruction's depth. They leave the rows open, so a lane
// takes four adjacent rows, its quad. Scales then load, and results store, as vectors.
#pragma once

#include "types.cuh"

namespace dotopt {

constexpr u32 kQuadRows = 4;
constexpr u32 kWarpQuads = kWarpLanes / 4;  // and the columns of one warp-level instruction
constexpr u32 kWarpRows = kWarpQuads * kQuadRows;
constexpr u32 kWarpgroupRows = 128;
constexpr u32 kChunkDepth = 32;  // what a reader loads at a time

template <class Feed>
constexpr u32 kPartDepth = 4 * Feed::kValues;
template <class Feed>
constexpr u32 kMmaDepth = 2 * kPartDepth<Feed>;

struct Lane {
  u32 index;
  u32 quad;
  u32 pair;
#ifdef DOTOPT_GFX
  DOTOPT_INLINE explicit Lane(u32 index) : index(index), quad(index % 16), pair(index / 16) {}
#else
  DOTOPT_INLINE explicit Lane(u32 index) : index(index), quad(index / 4), pair(index % 4) {}
#endif
};

// Slot s of a quad holds its row s ^ twist. Where rows are lines, the twist puts the eight rows
// that a warp reads together on eight different phases of the swizzle.
template <class Feed>
DOTOPT_INLINE constexpr u32 twist(u32 quad) {
  return Feed::kTwisted ? quad / 2 % kQuadRows : 0;
}

template <class Feed>
DOTOPT_INLINE constexpr u32 first_slot_row(u32 quad) {
  return quad * kQuadRows + twist<Feed>(quad);
}

// Which column of the tile a column of the instruction holds. A right operand that is converted in
// shared memory has a warp's lines written slot by slot, which is free of bank conflicts.
template <class Right>
DOTOPT_INLINE constexpr u32 tile_column(u32 position) {
  if constexpr (!Right::kHasPrologue) return position;
  const u32 slot = position % kWarpRows / kWarpQuads, quad = position % kWarpQuads;
  return position / kWarpRows * kWarpRows + (first_slot_row<Right>(quad) ^ slot);
}

// A row of the quad at `first`, moved inside the array. Results of outside rows are never stored.
template <u32 kExtent>
DOTOPT_INLINE u32 row_inside(u32 first, u32 within) {
  // Moving the quad whole lets its four loads share one address.
  if constexpr (kExtent % kQuadRows == 0) return smaller(first, kExtent - kQuadRows) + within;
  return smaller(first + within, kExtent - 1);
}

}  // namespace dotopt
