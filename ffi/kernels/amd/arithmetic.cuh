// AMD's twin of ptx/arithmetic.cuh.
#pragma once

#include "amd/intrinsics.cuh"
#include "types.cuh"

namespace dotopt {

DOTOPT_INLINE float as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
DOTOPT_INLINE u32 as_bits(float value) { return __builtin_bit_cast(u32, value); }

// The instruction's selector has a byte where `selector` has a nibble.
DOTOPT_INLINE u32 pick_bytes(u32 a, u32 b, u32 selector) {
  const u32 apart = (selector & 0x77) | (selector & 0x7700) << 8;
  return permute_bytes(a, b, (apart | apart << 4) & 0x07070707);
}

DOTOPT_INLINE u32 mask_and_flip(u32 value, u32 mask, u32 flip) { return (value & mask) ^ flip; }

DOTOPT_INLINE u32 dot_halves_with_bytes(u32 halves, u32 bytes) {
  return (halves & 0xffff) * u8(bytes) + (halves >> 16) * u8(bytes >> 8);
}

DOTOPT_INLINE float reciprocal(float value) {
  const float scale = fabsf(value) < 1 ? 0x1p24f : 0x1p-24f;  // away from the subnormals
  return flushing_reciprocal(value * scale) * scale;
}

DOTOPT_INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }

// There is no bf16 arithmetic. float has over twice the bits, so rounding its result rounds once.
struct Bf16 {
  static DOTOPT_INLINE float low(u32 pair) { return as_float(pair << 16); }
  static DOTOPT_INLINE float high(u32 pair) { return as_float(pair & 0xffff0000u); }

  // A pair as two floats. An exact result stays so until a word is needed.
  struct Widened {
    float first, second;

    DOTOPT_INLINE Widened(float first, float second) : first(first), second(second) {}
    DOTOPT_INLINE Widened(u32 pair) : first(low(pair)), second(high(pair)) {}
    DOTOPT_INLINE operator u32() const {
      return pick_bytes(as_bits(first), as_bits(second), 0x7632);
    }
  };

#if DOTOPT_GFX >= 0x950
  static DOTOPT_INLINE u32 pack(float low, float high) { return nearest_bf16_pair(low, high); }
#else
  static DOTOPT_INLINE u32 pack(float low, float high) {
    return pick_bytes(rounded_upper_half(low), rounded_upper_half(high), 0x7632);
  }

  static DOTOPT_INLINE u32 rounded_upper_half(float value) {
    const u32 bits = as_bits(value);
    return value != value ? ~0u >> 1 : bits + 0x7fff + (bits >> 16 & 1);
  }
#endif

  static DOTOPT_INLINE u32 add(Widened a, Widened b) {
    return pack(a.first + b.first, a.second + b.second);
  }
  static DOTOPT_INLINE u32 sub(Widened a, Widened b) {
    return pack(a.first - b.first, a.second - b.second);
  }
  static DOTOPT_INLINE u32 mul(Widened a, Widened b) {
    return pack(a.first * b.first, a.second * b.second);
  }
};

}  // namespace dotopt
