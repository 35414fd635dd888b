// What generated prologues work on: a register's worth of codes, two or four at a time.
#pragma once

#include "numeric.cuh"
#include "sparse.cuh"

namespace dotopt {

// One code in each half of `word`, or in each byte, `shift` bits up and among other bits.
// The shift is known when the kernel is compiled.
struct Codes {
  u32 word;
  u32 shift = 0;
  u32 second = 0;  // of two 32-bit codes

  DOTOPT_INLINE u32 low_bits() const { return word >> shift; }
};

// Where a payload's tile starts, as TMA counts.
struct Corner {
  i32 byte, line, outer;
};

template <class... Types>
struct List {};

// See dot/readers.cuh.
enum class ReaderKind {
  kAnyLayout,
  kAcrossRows,
  kWholeWords,
  kSharedWords,
  kWordPairs,
  kPositions
};

// Whole words deliver each run of codes out of order. Of `kWordCodes` in a lane's word, `kValues`
// that lie evenly apart go into one register.
template <u32 kWordCodes, u32 kValues>
struct WordOrder {
  static constexpr u32 kRegisters = kWordCodes / kValues, kRun = 4 * kWordCodes;

  static DOTOPT_INLINE constexpr u32 depth(u32 position) {
    const u32 value = position % kValues, lane = position / kValues % 4;
    return position / kRun * kRun + lane * kWordCodes + value * kRegisters +
           position % kRun / (4 * kValues);
  }

  static DOTOPT_INLINE constexpr u32 position(u32 depth) {
    const u32 code = depth % kWordCodes, lane = depth / kWordCodes % 4;
    return depth / kRun * kRun + (code % kRegisters * 4 + lane) * kValues + code / kRegisters;
  }
};

// Two floats as sums of bf16 terms, each of which holds eight more of their bits. All but the last
// are cut short, so that no finite value overflows.
template <u32 kTerms>
DOTOPT_INLINE void split_into_terms(float low, float high, u32* pairs) {
#pragma unroll
  for (u32 term = 0; term + 1 < kTerms; ++term) {
    pairs[term] = pick_bytes(as_bits(low), as_bits(high), 0x7632);
    low -= Bf16::high(as_bits(low));
    high -= Bf16::high(as_bits(high));
  }
  pairs[kTerms - 1] = Bf16::pack(low, high);
}

DOTOPT_INLINE u32 pack_bytes(u32 a, u32 b, u32 c, u32 d) {
  return pick_bytes(pick_bytes(a, b, 0x40), pick_bytes(c, d, 0x40), 0x5410);
}

// For results that the type is known to hold.
template <class Half>
struct Exact : Half {};

#ifdef DOTOPT_GFX
template <>
struct Exact<Bf16> {
  using Pair = Bf16::Widened;
  static DOTOPT_INLINE Pair pack(float low, float high) { return {low, high}; }
  static DOTOPT_INLINE Pair add(Pair a, Pair b) { return {a.first + b.first, a.second + b.second}; }
  static DOTOPT_INLINE Pair sub(Pair a, Pair b) { return {a.first - b.first, a.second - b.second}; }
};
#endif

// A code is in the low byte of each half, with anything above them.
DOTOPT_INLINE auto int8_codes_to_bf16(u32 codes) {
#ifdef DOTOPT_GFX
  return Exact<Bf16>::pack(wrap_signed<8>(codes), wrap_signed<8>(codes >> 16));
#else
  // bf16 has room for seven bits of a code, so the sign bit travels alone: (128 + low seven bits)
  // less 128 or 256.
  constexpr u32 k128 = 0x43004300;
  return Bf16::sub(mask_and_flip(codes, 0x007f007f, k128), mask_and_flip(codes, 0x00800080, k128));
#endif
}

}  // namespace dotopt
