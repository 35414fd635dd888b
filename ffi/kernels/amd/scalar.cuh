// AMD's twin of ptx/scalar.cuh.
#pragma once

#include "amd/arithmetic.cuh"

namespace dotopt {

DOTOPT_INLINE double as_double(u64 bits) { return __builtin_bit_cast(double, bits); }

DOTOPT_INLINE float maximum(float a, float b) {
  return a != a || b != b ? as_float(0x7fc00000u) : fmaxf(a, b);
}

DOTOPT_INLINE float minimum(float a, float b) {
  return a != a || b != b ? as_float(0x7fc00000u) : fminf(a, b);
}

// C++ leaves a conversion undefined outside the integer's range.
DOTOPT_INLINE i32 truncated_i32(float value) {
  return value != value ? 0 : value >= 0x1p31f ? 0x7fffffff : i32(fmaxf(value, -0x1p31f));
}

DOTOPT_INLINE u32 truncated_u32(float value) {
  return value >= 0x1p32f ? ~0u : value > 0 ? u32(value) : 0;
}

DOTOPT_INLINE i32 nearest_i32(float value) { return truncated_i32(rintf(value)); }
DOTOPT_INLINE u32 nearest_u32(float value) { return truncated_u32(rintf(value)); }

DOTOPT_INLINE float inverse_root(float value) {
  const float scale = value < 1 ? 0x1p12f : 1;  // away from the subnormals
  return flushing_inverse_root(value * scale * scale) * scale;
}

// Each of the rest has a series for small values, where its formula would cancel.

DOTOPT_INLINE float exp_minus_one(float value) {
  float series = 0, factorial = 39916800;  // of 11
#pragma unroll
  for (int power = 11; power > 1; factorial /= power--) series = fmaf(series, value, 1 / factorial);
  const float small = copysignf(fmaf(series * value, value, value), value);
  return fabsf(value) < 1 ? small : expf(value) - 1;
}

// The fraction is five levels of Lambert's continued one.
DOTOPT_INLINE float hyperbolic_tangent(float value) {
  const float size = fabsf(value), square = value * value;
  const float fraction =
      fmaf(14, square, 315) * flushing_reciprocal(fmaf(fmaf(15, square, 420), square, 945));
  const float large = fmaf(-2, flushing_reciprocal(expf(2 * size) + 1), 1);
  return copysignf(size < 0.75f ? fmaf(-size * square, fraction, size) : large, value);
}

DOTOPT_INLINE float error_function(float value) {
  constexpr double kSlope = 1.1283791670955126;  // 2 / sqrt(pi)
  const float size = fabsf(value), square = value * value;
  float series = 0, factorial = 3628800;  // of 10
#pragma unroll
  for (int n = 10; n > 0; factorial /= n--) {
    series = fmaf(series, -square, float(kSlope / factorial / (2 * n + 1)));
  }
  const float small = fmaf(fmaf(series, -square, float(kSlope - 1)), size, size);
  // Of log2(erfc(1 + x)) for x up to 3, by least squares with erfc as the weight.
  constexpr float kFit[] = {-2.6684167f,  -3.8072226f,    -1.2163801f,   -0.059808213f,
                            0.014163757f, -0.0025575508f, 0.00024750232f};
  float logarithm = 0;
#pragma unroll
  for (int power = 6; power >= 0; --power) logarithm = fmaf(logarithm, size - 1, kFit[power]);
  return copysignf(size < 1 ? small : size > 4 ? 1 : 1 - exp2f(logarithm), value);
}

}  // namespace dotopt
