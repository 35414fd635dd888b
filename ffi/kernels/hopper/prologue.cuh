// Runs an operand's prologue in registers, for one warp's 32 rows of one slice of a stage.
#pragma once

#include "hopper/sides.cuh"
#include "ptx/warpgroup.cuh"

namespace dotopt {

constexpr u32 kMmaDepth = 16;

// The pairs for one wgmma's depth, as [octet][slot].
using Fragment = u32[kMmaDepth / 8][kQuadRows];

// A warpgroup's share of one stage.
struct Slice {
  u32 stage, side_buffer;
  u32 side_depth;  // of the stage, within what the side buffer covers
  u32 start;       // of the slice, within the dot's depth
};

template <class Feed, u32 kSliceDepth>
class Prologue {
 public:
  Sides<Feed> sides;

  DOTOPT_INLINE Prologue(u32 first_row, u32 first_depth, Lane lane)
      : lane_(lane),
        tile_offset_(keep(Feed::kTileOffset + Reader<Feed>::offset(first_row, first_depth, lane))),
        sides_offset_(
            keep(Sides<Feed>::offset(first_depth, 0, first_row + lane.quad * kQuadRows))) {}

  DOTOPT_INLINE void begin(Slice slice) {
    tile_ = slice.stage + tile_offset_;
    sides_ = slice.side_buffer + sides_offset_ + Sides<Feed>::distance(slice.side_depth);
    reader_.load(tile_, 0);
    sides.load(sides_, 0);
  }

  // Converts the 16 of depth at `depth` of the slice. Call it in order.
  DOTOPT_INLINE void convert(Fragment& fragment, Slice slice, u32 depth) {
    if (depth > 0 && depth % Feed::kSideSpan == 0) sides.load(sides_, depth);
#pragma unroll
    for (u32 octet = 0; octet < 2; ++octet) {
#pragma unroll
      for (u32 slot = 0; slot < kQuadRows; ++slot) {
        const u32 codes = reader_.codes(slot, depth % kChunkDepth / 8 + octet, lane_);
        fragment[octet][slot] = Feed::convert(codes, sides.words, slot);
      }
    }
    // The next chunk's loads overlap this one's multiplication.
    const u32 next = depth + kMmaDepth;
    if (next % kChunkDepth == 0 && next < kSliceDepth) reader_.load(tile_, next);
    if constexpr (Feed::kHasPrologue && Feed::kDepth % Feed::kTileDepth != 0) {
      zero_tail(fragment, slice.start + depth);
    }
  }

 private:
  // Past the end the codes are zero, but what a prologue makes of zero need not even be finite.
  DOTOPT_INLINE void zero_tail(Fragment& fragment, u32 start) const {
    if (start + kMmaDepth <= Feed::kDepth) return;
#pragma unroll
    for (u32 octet = 0; octet < 2; ++octet) {
      const u32 at = start + 8 * octet + 2 * lane_.pair;
      const u32 inside = at + 1 < Feed::kDepth ? ~0u : at < Feed::kDepth ? 0xffffu : 0;
#pragma unroll
      for (u32 slot = 0; slot < kQuadRows; ++slot) fragment[octet][slot] &= inside;
    }
  }

  const Lane lane_;
  const u32 tile_offset_, sides_offset_;
  u32 tile_, sides_;
  Reader<Feed> reader_;
};

}  // namespace dotopt
