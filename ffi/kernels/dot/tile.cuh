// One payload in shared memory, in the order in which it is stored in global memory.
//
// A line runs along the contiguous axis. The tile is cut into panels, each kPanelWidth bytes of
// every line, because that is what one TMA box with a swizzle covers. An element of a line is a
// word of kPackCount codes, which lie kPackStep apart along one axis. A code serves kRowsServed
// adjacent rows.
#pragma once

#include "packed.cuh"

namespace dotopt {

template <class Payload>
struct Tile {
  static constexpr u32 kWidth = Payload::kPanelWidth;
  static constexpr u32 kPanelBytes = Payload::kLines * kWidth;
  static constexpr u32 kWordBits = Payload::kBits * Payload::kPackCount;
  static constexpr u32 kSwizzlePeriod = 1024;

  // Where element (`free`, `depth`) would lie without the swizzle, in bits.
  static DOTOPT_INLINE constexpr u32 plain_bit(u32 free, u32 depth) {
    constexpr u32 kStep = Payload::kPackStep, kCount = Payload::kPackCount;
    free /= Payload::kRowsServed;
    const u32 packed = Payload::kPackedAlongDepth ? depth : free;
    (Payload::kPackedAlongDepth ? depth : free) =
        packed / (kStep * kCount) * kStep + packed % kStep;
    const u32 line = Payload::kDepthContiguous ? free : depth;
    const u32 bit = (Payload::kDepthContiguous ? depth : free) * kWordBits +
                    packed / kStep % kCount * Payload::kBits;
    return (bit / (8 * kWidth) * kPanelBytes + line * kWidth) * 8 + bit % (8 * kWidth);
  }

  static DOTOPT_INLINE constexpr u32 plain_offset(u32 free, u32 depth) {
    return plain_bit(free, depth) / 8;
  }

  // The target's swizzle: some of an offset's bits flip lower ones.
  static DOTOPT_INLINE constexpr u32 swizzled(u32 plain) {
    return plain ^ (plain >> Payload::kSwizzleShift & Payload::kSwizzleMask);
  }

  // Of the aligned 32 bits that hold the element.
  static DOTOPT_INLINE constexpr u32 offset(u32 free, u32 depth) {
    return swizzled(plain_bit(free, depth) / 32 * 4);
  }

  static DOTOPT_INLINE constexpr u32 offset_in_line(u32 line, u32 byte) {
    return swizzled(byte / kWidth * kPanelBytes + line * kWidth + byte % kWidth);
  }

  // The address of the element whose coordinates are those at `address` XOR the given constants.
  // The swizzle is linear over XOR, so this costs one instruction at most. Beyond the swizzle's
  // period the two must share no bit, and the step folds into the load's immediate offset.
  static DOTOPT_INLINE u32 step(u32 address, u32 free, u32 depth) {
    return step(address, offset(free, depth));
  }

  static DOTOPT_INLINE u32 step(u32 address, u32 distance) {
    return (address ^ distance % kSwizzlePeriod) + distance / kSwizzlePeriod * kSwizzlePeriod;
  }

  // Where the tile at (`free`, `depth`) starts in its array.
  struct Origin {
    u32 word, line;

    // As TMA counts, of a place in the tile of matrix `outer`.
    DOTOPT_INLINE Corner corner(u32 outer, u32 byte, u32 lines) const {
      Corner at = Payload::corner(word + byte * 8 / kWordBits, line + lines);
      at.outer += at.outer < 0 ? 0 : outer;
      return at;
    }
  };

  static DOTOPT_INLINE Origin origin(u32 free, u32 depth) {
    free /= Payload::kRowsServed;
    (Payload::kPackedAlongDepth ? depth : free) /= Payload::kPackCount;
    return Payload::kDepthContiguous ? Origin{depth, free} : Origin{free, depth};
  }
};

}  // namespace dotopt
