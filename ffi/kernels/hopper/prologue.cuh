// Runs an operand's prologue in registers, for one warp's 32 rows of one slice of a stage.
#pragma once

#include "hopper/sides.cuh"

namespace dotopt {

// The pairs of one chunk, as [octet][slot].
using Fragment = u32[kChunkOctets][kQuadRows];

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
        tile_offset_(Feed::kTileOffset + Reader<Feed>::offset(first_row, first_depth, lane)),
        sides_offset_(Sides<Feed>::offset(first_depth, 0, first_row + lane.quad * kQuadRows)) {}

  DOTOPT_INLINE void begin(Slice slice) {
    tile_ = slice.stage + tile_offset_;
    sides_ = slice.side_buffer + sides_offset_ + Sides<Feed>::distance(slice.side_depth);
    reader_.load(tile_, 0);
    sides.load(sides_, 0);
  }

  // Converts the chunk at `depth` of the slice.
  DOTOPT_INLINE void convert(Fragment& fragment, Slice slice, u32 depth) {
#pragma unroll
    for (u32 octet = 0; octet < kChunkOctets; ++octet) {
      const u32 at = depth + 8 * octet;
      if (at > 0 && at % Feed::kSideSpan == 0) sides.load(sides_, at);
#pragma unroll
      for (u32 slot = 0; slot < kQuadRows; ++slot) {
        fragment[octet][slot] = Feed::convert(reader_.codes(slot, octet, lane_), sides.words, slot);
      }
    }
    // The next chunk's loads overlap this chunk's multiplication.
    if (depth + kChunkDepth < kSliceDepth) reader_.load(tile_, depth + kChunkDepth);
    if constexpr (Feed::kDepth % Feed::kTileDepth != 0) zero_tail(fragment, slice.start + depth);
  }

 private:
  // Past the end the codes are zero, but what a prologue makes of zero need not even be finite.
  DOTOPT_INLINE void zero_tail(Fragment& fragment, u32 chunk_start) const {
    if (chunk_start + kChunkDepth <= Feed::kDepth) return;
#pragma unroll
    for (u32 octet = 0; octet < kChunkOctets; ++octet) {
      const u32 at = chunk_start + 8 * octet + 2 * lane_.pair;
      const u32 keep = at + 1 < Feed::kDepth ? ~0u : at < Feed::kDepth ? 0xffffu : 0;
#pragma unroll
      for (u32 slot = 0; slot < kQuadRows; ++slot) fragment[octet][slot] &= keep;
    }
  }

  const Lane lane_;
  const u32 tile_offset_, sides_offset_;
  u32 tile_, sides_;
  Reader<Feed> reader_;
};

}  // namespace dotopt
