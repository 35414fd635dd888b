// The host's twin of ffi/kernels/amd/intrinsics.cuh, written from the CDNA ISA's definitions.
#pragma once

#include "types.cuh"

// From libm. Its header would take longer to compile than all the rest.
extern "C" {
float expf(float), exp2f(float), logf(float), fabsf(float), copysignf(float, float);
float rintf(float), roundf(float), floorf(float), ceilf(float);
float fmaxf(float, float), fminf(float, float), fmaf(float, float, float);
double fma(double, double, double);
}

namespace dotopt {

// Selectors from 8 up give signs and constants, which no kernel asks for.
inline u32 permute_bytes(u32 low, u32 high, u32 selector) {
  if (selector & ~0x07070707u) __builtin_trap();
  const u64 bytes = u64(high) << 32 | low;
  u32 result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    result |= u32(u8(bytes >> 8 * u8(selector >> shift))) << shift;
  }
  return result;
}

inline u32 dot_bytes(u32 a, u32 b, u32 sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += u8(a >> shift) * u8(b >> shift);
  return sum;
}

inline float flushed(float value) { return fabsf(value) < 0x1p-126f ? value * 0 : value; }

// The float on the far side of an inexact result, which the instructions may give.
inline float badly_rounded(double exact) {
  const float nearest = exact, beyond = (exact - nearest) * __builtin_inff();
  return flushed(beyond != beyond ? nearest : __builtin_nextafterf(nearest, beyond));
}

inline float flushing_reciprocal(float value) { return badly_rounded(1.0 / flushed(value)); }

inline float flushing_inverse_root(float value) {
  return badly_rounded(1 / __builtin_sqrt(flushed(value)));
}

inline double rough_reciprocal(double value) {
  return __builtin_bit_cast(double, __builtin_bit_cast(u64, 1 / value) >> 30 << 30);
}

// Adding a power of two leaves a double with bf16's unit in its last place.
inline u32 nearest_bf16_pair(float low, float high) {
  const auto nearest = [](float value) {
    const u32 bits = __builtin_bit_cast(u32, value);
    if (!__builtin_isfinite(value)) return bits >> 16 | (value != value) << 6;
    const double large = __builtin_ldexp(1, larger(bits >> 23 & 255, 1u) - 127 - 7 + 52);
    return __builtin_bit_cast(u32, copysignf(fabsf(value) + large - large, value)) >> 16;
  };
  return nearest(low) | nearest(high) << 16;
}

struct F16 {
  static float low(u32 pair) { return __builtin_bit_cast(_Float16, u16(pair)); }
  static float high(u32 pair) { return low(pair >> 16); }
  static u32 round(float value) { return __builtin_bit_cast(u16, _Float16(value)); }
  static u32 pack(float low, float high) { return round(low) | round(high) << 16; }
  static u32 add(u32 a, u32 b) { return pack(low(a) + low(b), high(a) + high(b)); }
  static u32 sub(u32 a, u32 b) { return pack(low(a) - low(b), high(a) - high(b)); }
  static u32 mul(u32 a, u32 b) { return pack(low(a) * low(b), high(a) * high(b)); }
};

}  // namespace dotopt
