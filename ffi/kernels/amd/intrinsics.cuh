// All that AMD's arithmetic takes from clang. None of it needs ROCm's device libraries.
// The tests have a host twin of this file.
#pragma once

#include "types.cuh"

DOTOPT_INLINE float fabsf(float value) { return __builtin_fabsf(value); }
DOTOPT_INLINE float copysignf(float size, float sign) { return __builtin_copysignf(size, sign); }
DOTOPT_INLINE float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
DOTOPT_INLINE float fminf(float a, float b) { return __builtin_fminf(a, b); }
DOTOPT_INLINE float floorf(float value) { return __builtin_floorf(value); }
DOTOPT_INLINE float ceilf(float value) { return __builtin_ceilf(value); }
DOTOPT_INLINE float rintf(float value) { return __builtin_rintf(value); }
DOTOPT_INLINE float roundf(float value) { return __builtin_roundf(value); }
DOTOPT_INLINE float expf(float value) { return __builtin_expf(value); }
DOTOPT_INLINE float exp2f(float value) { return __builtin_exp2f(value); }
DOTOPT_INLINE float logf(float value) { return __builtin_logf(value); }
DOTOPT_INLINE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DOTOPT_INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

namespace dotopt {

// Each byte of `selector` picks one of the eight bytes of (low, high).
DOTOPT_INLINE u32 permute_bytes(u32 low, u32 high, u32 selector) {
  return __builtin_amdgcn_perm(high, low, selector);
}

// `sum` plus the products of the four bytes of `a` and `b`.
DOTOPT_INLINE u32 dot_bytes(u32 a, u32 b, u32 sum) {
  return __builtin_amdgcn_udot4(a, b, sum, false);
}

// Within one unit in the last place. A subnormal operand or result becomes zero.
DOTOPT_INLINE float flushing_reciprocal(float value) { return __builtin_amdgcn_rcpf(value); }
DOTOPT_INLINE float flushing_inverse_root(float value) { return __builtin_amdgcn_rsqf(value); }

// Right to about 22 bits.
DOTOPT_INLINE double rough_reciprocal(double value) { return __builtin_amdgcn_rcp(value); }

#if DOTOPT_GFX >= 0x950
DOTOPT_INLINE u32 nearest_bf16_pair(float low, float high) {
  using Pair = Native<__bf16, 2>;
  return __builtin_bit_cast(u32, __builtin_convertvector((Native<float, 2>{low, high}), Pair));
}
#endif

class F16 {
  using Pair = Native<NativeHalf, 2>;
  static DOTOPT_INLINE Pair halves(u32 pair) { return __builtin_bit_cast(Pair, pair); }
  static DOTOPT_INLINE u32 word(Pair pair) { return __builtin_bit_cast(u32, pair); }

 public:
  static DOTOPT_INLINE u32 add(u32 a, u32 b) { return word(halves(a) + halves(b)); }
  static DOTOPT_INLINE u32 sub(u32 a, u32 b) { return word(halves(a) - halves(b)); }
  static DOTOPT_INLINE u32 mul(u32 a, u32 b) { return word(halves(a) * halves(b)); }
  static DOTOPT_INLINE u32 pack(float low, float high) {
    return word(__builtin_convertvector((Native<float, 2>{low, high}), Pair));
  }
  static DOTOPT_INLINE float low(u32 pair) { return halves(pair)[0]; }
  static DOTOPT_INLINE float high(u32 pair) { return halves(pair)[1]; }
};

}  // namespace dotopt
