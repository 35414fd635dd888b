// The arithmetic instructions that generated code uses. A pair is two 16-bit floats in one word.
// The tests have a host twin of this file.
#pragma once

#include "types.cuh"

namespace dotopt {

DOTOPT_INLINE float as_float(u32 bits) { return __uint_as_float(bits); }
DOTOPT_INLINE u32 as_bits(float value) { return __float_as_uint(value); }

// Each nibble of `selector`, which must be under 8, picks one of the eight bytes of (a, b).
DOTOPT_INLINE u32 pick_bytes(u32 a, u32 b, u32 selector) {
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(selector));
  return result;
}

// (value & mask) ^ flip. Written out, it compiles to two instructions.
DOTOPT_INLINE u32 mask_and_flip(u32 value, u32 mask, u32 flip) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(value), "r"(mask), "r"(flip));
  return result;
}

// The two halves of `halves` times the two low bytes of `bytes`, summed.
DOTOPT_INLINE u32 dot_halves_with_bytes(u32 halves, u32 bytes) {
  u32 result;
  asm("dp2a.lo.u32.u32 %0, %1, %2, 0;" : "=r"(result) : "r"(halves), "r"(bytes));
  return result;
}

// `sum` plus the products of the four bytes of `a` and `b`.
DOTOPT_INLINE u32 dot_bytes(u32 a, u32 b, u32 sum) {
  asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

// Within one unit in the last place, and with no branch.
DOTOPT_INLINE float reciprocal(float value) {
  float result;
  asm("rcp.approx.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

DOTOPT_INLINE float multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }

#if DOTOPT_SM >= 89
DOTOPT_INLINE u32 e4m3_to_f16_pair(u16 two_codes) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(two_codes));
  return pair;
}
#endif

// An explicit rounding mode keeps ptxas from contracting two written roundings into one FMA.
#define DOTOPT_PAIR_OPERATION(name, type)                                \
  static DOTOPT_INLINE u32 name(u32 a, u32 b) {                          \
    u32 pair;                                                            \
    asm(#name ".rn." type " %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b)); \
    return pair;                                                         \
  }

#define DOTOPT_PAIR_ARITHMETIC(type) \
  DOTOPT_PAIR_OPERATION(add, type)   \
  DOTOPT_PAIR_OPERATION(sub, type)   \
  DOTOPT_PAIR_OPERATION(mul, type)

#define DOTOPT_PAIR_PACKING(type)                                              \
  static DOTOPT_INLINE u32 pack(float low, float high) {                       \
    u32 pair;                                                                  \
    asm("cvt.rn." type ".f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low)); \
    return pair;                                                               \
  }

struct Bf16 {
#if DOTOPT_SM < 90  // where this is bf16's only arithmetic
  static DOTOPT_INLINE u32 fma(u32 a, u32 b, u32 c) {
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
  }
  static constexpr u32 kOnes = 0x3f803f80, kSigns = 0x80008000;
  static DOTOPT_INLINE u32 add(u32 a, u32 b) { return fma(b, kOnes, a); }
  static DOTOPT_INLINE u32 sub(u32 a, u32 b) { return fma(b, kOnes | kSigns, a); }
  static DOTOPT_INLINE u32 mul(u32 a, u32 b) { return fma(a, b, kSigns); }
#else
  DOTOPT_PAIR_ARITHMETIC("bf16x2")
#endif
  DOTOPT_PAIR_PACKING("bf16x2")
  static DOTOPT_INLINE float low(u32 pair) { return as_float(pair << 16); }
  static DOTOPT_INLINE float high(u32 pair) { return as_float(pair & 0xffff0000u); }
};

struct F16 {
  DOTOPT_PAIR_ARITHMETIC("f16x2")
  DOTOPT_PAIR_PACKING("f16x2")
  static DOTOPT_INLINE float low(u32 pair) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(pair)));
    return value;
  }
  static DOTOPT_INLINE float high(u32 pair) { return low(pair >> 16); }
};

}  // namespace dotopt
