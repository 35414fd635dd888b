// One payload in shared memory, in the order in which it is stored in global memory.
//
// A line runs along the contiguous axis. The tile is cut into panels, each kPanelWidth bytes of
// every line, because that is what one TMA box with a swizzle covers. An element of a line is a
// word of kPackCount codes, which lie kPackStep apart along one axis. A code serves kRowsServed
// adjacent rows.
#pragma once

#include "ampere/copy.cuh"
#include "packed.cuh"
#include "ptx/memory.cuh"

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

  // Of the aligned 32 bits that hold the element.
  static DOTOPT_INLINE constexpr u32 offset(u32 free, u32 depth) {
    constexpr u32 kSwizzledBits = Payload::kSwizzled ? kWidth - 16 : 0;
    const u32 plain = plain_bit(free, depth) / 32 * 4;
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
  // Blocks that share the tile take turns, and each box goes to all of them.
  template <class Source>
  static DOTOPT_INLINE void load(u32 stage, const Source* source, u32 outer, u32 free, u32 depth,
                                 Barrier done) {
    free /= Payload::kRowsServed;
    (Payload::kPackedAlongDepth ? depth : free) /= Payload::kPackCount;
    const u32 first_line = Payload::kDepthContiguous ? free : depth;
    const u32 first_word = Payload::kDepthContiguous ? depth : free;
    u32 box = 0;
#pragma unroll
    for (u32 line = 0; line < Payload::kLoadedLines; line += Payload::kBoxLines) {
#pragma unroll
      for (u32 byte = 0; byte < Payload::kLineBytes; byte += kWidth, ++box) {
        if (box % Payload::kSharers != blockIdx.x % Payload::kSharers) continue;
        Corner at = Payload::corner(first_word + byte * 8 / kWordBits, first_line + line);
        at.outer += at.outer < 0 ? 0 : outer;
        fetch(stage + Payload::kTileOffset + byte / kWidth * kPanelBytes + line * kWidth, source,
              at, done);
      }
    }
  }

 private:
  static DOTOPT_INLINE void fetch(u32 to, const TensorMap* map, Corner at, Barrier done) {
    load_box<Payload::kReadOnce, Payload::kSharers>(to, *map, at.byte, at.line, at.outer, done);
  }
  static DOTOPT_INLINE void fetch(u32 to, const u8* array, Corner at, Barrier) {
    copy_box<Payload>(to, array, at);
  }
};

// All the payloads of an operand, for one tile of the result.
template <class Payloads>
class Tiles;

template <class... Payloads>
class Tiles<List<Payloads...>> {
 public:
  static constexpr u32 kLoadedBytes = ((Payloads::kLoadedLines * Payloads::kLineBytes) + ...);

  template <class Buffers>
  DOTOPT_INLINE explicit Tiles(const Buffers& buffers) : outer_{Payloads::outer(buffers)...} {}

  // A source is a tensor map, for one lane, or before Hopper an array's first byte, for a warp.
  template <class Source>
  DOTOPT_INLINE void load(u32 stage, const Source* const* sources, u32 free, u32 depth,
                          Barrier done) const {
    (Tile<Payloads>::load(stage, sources[Payloads::kMap], outer_[Payloads::kNumber], free, depth,
                          done),
     ...);
  }

 private:
  const u32 outer_[sizeof...(Payloads)];  // which matrix of a batch or a stack
};

}  // namespace dotopt
