// What an MFMA of 16 rows by 16 columns computes, lane by lane.
#pragma once

#include "types.cuh"

namespace model {

using dotopt::Number;

// One lane's part of an instruction.
struct Fragments {
  Number a_type, b_type;
  u32 a_words, b_words;  // a sparse `a` has half as many
  u32 a[2], b[4], positions;
  u32 sums[4];
};

DOTOPT_INLINE float power_of_two(i32 exponent) {
  return __builtin_bit_cast(float, u32(exponent + 127) << 23);
}

DOTOPT_INLINE float finite_value(u32 code, u32 exponent_bits, u32 fraction_bits, i32 bias) {
  const u32 one = 1 << fraction_bits, exponent = code >> fraction_bits & ((1 << exponent_bits) - 1);
  const u32 steps = (code & (one - 1)) + (exponent ? one : 0);
  const float size = steps * power_of_two(i32(exponent ? exponent : 1) - bias - i32(fraction_bits));
  return code >> (exponent_bits + fraction_bits) ? -size : size;
}

DOTOPT_INLINE float value_of(Number type, u32 code) {
  const float nan = __builtin_bit_cast(float, ~0u);
  switch (type) {
    case Number::kBf16:
      return __builtin_bit_cast(float, code << 16);
    case Number::kE5M2:
      code <<= 8;
      [[fallthrough]];
    case Number::kF16:
      if (~code & 0x7c00) return finite_value(code, 5, 10, 15);
      return __builtin_bit_cast(float, code >> 15 << 31 | 0x7f800000 | (code & 0x3ff));
    case Number::kE4M3:
      return (code & 0x7f) == 0x7f ? nan : finite_value(code, 4, 3, 7);
    case Number::kE4M3Fnuz:
      return code == 0x80 ? nan : finite_value(code, 4, 3, 8);
    case Number::kE5M2Fnuz:
      return code == 0x80 ? nan : finite_value(code, 5, 2, 16);
    case Number::kS8:
      return static_cast<signed char>(code);
    default:
      return code;
  }
}

DOTOPT_INLINE u32 bits_of(Number type) {
  return type == Number::kBf16 || type == Number::kF16 ? 16 : 8;
}

DOTOPT_INLINE float element(Number type, const u32* words, u32 i) {
  const u32 bits = bits_of(type);
  return value_of(type, words[i * bits / 32] >> i * bits % 32 & ((1 << bits) - 1));
}

// Every lane gives its operands, and then every lane takes its sums.
struct MatrixCore {
  static constexpr u32 kSide = 16, kParts = 4, kMostDepth = 32;

  float a[kMostDepth][kSide], b[kMostDepth][kSide];
  u8 positions[kParts][kSide];

  // Lane l has row l % 16 of `a` and column l % 16 of `b`, at part l / 16 of the depth.
  DOTOPT_INLINE void give(u32 lane, const Fragments& own) {
    const u32 bits = bits_of(own.a_type), part = lane / kSide;
    const auto spread = [&](float (*to)[kSide], Number type, const u32* words, u32 count) {
      for (u32 i = 0; i < count; ++i) to[part * count + i][lane % kSide] = element(type, words, i);
    };
    spread(a, own.a_type, own.a, own.a_words * 32 / bits);
    spread(b, own.b_type, own.b, own.b_words * 32 / bits);
    positions[part][lane % kSide] = own.positions;
  }

  // It holds column l % 16 of the sums, in the four rows from 4 (l / 16).
  DOTOPT_INLINE void take(u32 lane, Fragments& own) const {
    const u32 first_row = lane / kSide * 4, column = lane % kSide;
    const u32 depth = kParts * own.a_words * 32 / bits_of(own.a_type);
    float products[4] = {};  // exact for integers, which stay below 2^24
    for (u32 k = 0; k < depth; ++k) {
      if (own.a_words == own.b_words) {
        for (u32 i = 0; i < 4; ++i) products[i] += a[k][first_row + i] * b[k][column];
        continue;
      }
      // Each kept value has two bits, which say where in its block of four it is.
      for (u32 i = 0; i < 4; ++i) {
        const u32 place = positions[k / 4][first_row + i] >> k % 4 * 2 & 3;
        products[i] += a[k][first_row + i] * b[k / 2 * 4 + place][column];
      }
    }
    for (u32 i = 0; i < 4; ++i) {
      const float sum = __builtin_bit_cast(float, own.sums[i]) + products[i];
      own.sums[i] =
          own.a_type == Number::kS8 ? own.sums[i] + i32(products[i]) : __builtin_bit_cast(u32, sum);
    }
  }
};

}  // namespace model
