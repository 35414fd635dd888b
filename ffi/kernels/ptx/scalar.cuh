// Instructions on one value at a time, for numeric.cuh. The tests have a host twin of this file.
// The compiler itself provides C's mathematical functions, such as expf and rintf.
#pragma once

#include "types.cuh"

namespace dotopt {

DOTOPT_INLINE double as_double(u64 bits) { return __longlong_as_double(bits); }

// Unlike fmaxf and fminf, these pass a NaN on.
DOTOPT_INLINE float maximum(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

DOTOPT_INLINE float minimum(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// These saturate, and give 0 for NaN.
DOTOPT_INLINE i32 truncated_i32(float value) { return __float2int_rz(value); }
DOTOPT_INLINE u32 truncated_u32(float value) { return __float2uint_rz(value); }
DOTOPT_INLINE i32 nearest_i32(float value) { return __float2int_rn(value); }
DOTOPT_INLINE u32 nearest_u32(float value) { return __float2uint_rn(value); }

DOTOPT_INLINE float inverse_root(float value) { return rsqrtf(value); }
DOTOPT_INLINE float exp_minus_one(float value) { return expm1f(value); }
DOTOPT_INLINE float hyperbolic_tangent(float value) { return tanhf(value); }
DOTOPT_INLINE float error_function(float value) { return erff(value); }

// The code of the nearest finite value, or of NaN.
#define DOTOPT_SATURATED_CODE(type)                                                            \
  DOTOPT_INLINE u32 saturated_##type(float value) {                                            \
    u16 codes;                                                                                 \
    asm("cvt.rn.satfinite." #type "x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(0.0f), "f"(value)); \
    return codes;                                                                              \
  }

#if DOTOPT_SM >= 89
DOTOPT_SATURATED_CODE(e4m3)
DOTOPT_SATURATED_CODE(e5m2)
#endif

// Reads and writes only the upper word, so it is right to about 19 bits.
DOTOPT_INLINE double rough_reciprocal(double value) {
  double result;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(result) : "d"(value));
  return result;
}

}  // namespace dotopt
