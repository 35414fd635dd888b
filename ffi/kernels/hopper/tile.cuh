// One operand's payload in shared memory, in the order in which it is stored in global memory.
//
// A line runs along the contiguous axis. The tile is cut into panels, each kPanelWidth bytes of
// every line, because that is what one TMA box with a swizzle covers.
#pragma once

#include "ptx/memory.cuh"

namespace dotopt {

template <class Feed>
struct Tile {
  static constexpr u32 kWidth = Feed::kPanelWidth;
  static constexpr u32 kLines = Feed::kDepthContiguous ? Feed::kTileExtent : Feed::kTileDepth;
  static constexpr u32 kLineBytes =
      (Feed::kDepthContiguous ? Feed::kTileDepth : Feed::kTileExtent) * Feed::kBits / 8;
  static constexpr u32 kPanelBytes = kLines * kWidth;
  static constexpr u32 kLoadedBytes = Feed::kLoadedLines * kLineBytes;
  static constexpr u32 kSwizzlePeriod = 1024;

  // Where element (`free`, `depth`) would lie without the swizzle.
  static DOTOPT_INLINE constexpr u32 plain_offset(u32 free, u32 depth) {
    const u32 line = Feed::kDepthContiguous ? free : depth;
    const u32 byte = (Feed::kDepthContiguous ? depth : free) * Feed::kBits / 8;
    return byte / kWidth * kPanelBytes + line * kWidth + byte % kWidth;
  }

  static DOTOPT_INLINE constexpr u32 offset(u32 free, u32 depth) {
    constexpr u32 kSwizzledBits = Feed::kSwizzled ? kWidth - 16 : 0;
    const u32 plain = plain_offset(free, depth);
    return plain ^ (plain >> 3 & kSwizzledBits);
  }

  // The address of the element whose coordinates are those at `address` XOR the given constants.
  // The swizzle is linear over XOR, so this costs one instruction at most. Beyond the swizzle's
  // period the two must share no bit, and the step folds into the load's immediate offset.
  static DOTOPT_INLINE u32 step(u32 address, u32 free, u32 depth) {
    const u32 distance = offset(free, depth);
    return (address ^ distance % kSwizzlePeriod) + distance / kSwizzlePeriod * kSwizzlePeriod;
  }

  // TMA fills what lies outside the array with zero bytes, and is slow at it. So lines that no
  // tile has are not loaded at all: what stays in them reaches only sums that are never stored.
  static DOTOPT_INLINE void load(u32 to, const TensorMap& map, u32 free, u32 depth, Barrier done) {
    const u32 first_line = Feed::kDepthContiguous ? free : depth;
    const u32 first_byte = (Feed::kDepthContiguous ? depth : free) / 8 * Feed::kBits;
#pragma unroll
    for (u32 line = 0; line < Feed::kLoadedLines; line += Feed::kBoxLines) {
#pragma unroll
      for (u32 byte = 0; byte < kLineBytes; byte += kWidth) {
        load_box<Feed::kReadOnce>(to + byte / kWidth * kPanelBytes + line * kWidth, map,
                                  first_byte + byte, first_line + line, done);
      }
    }
  }
};

}  // namespace dotopt
