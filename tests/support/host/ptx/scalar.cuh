// The host's twin of ffi/kernels/ptx/scalar.cuh, written from the PTX ISA's definitions.
#pragma once

#include "types.cuh"

// From libm. Its header would take longer to compile than all the rest.
extern "C" {
float expf(float), exp2f(float), expm1f(float), logf(float);
float tanhf(float), erff(float), fabsf(float), copysignf(float, float);
float rintf(float), roundf(float), floorf(float), ceilf(float);
double fma(double, double, double);
}

namespace dotopt {

inline double as_double(u64 bits) { return __builtin_bit_cast(double, bits); }
inline float inverse_root(float value) { return 1 / __builtin_sqrt(value); }
inline float exp_minus_one(float value) { return expm1f(value); }
inline float hyperbolic_tangent(float value) { return tanhf(value); }
inline float error_function(float value) { return erff(value); }

inline float maximum(float a, float b) {
  return a > b || a != a || (a == b && __builtin_signbit(b)) ? a : b;
}

inline float minimum(float a, float b) { return -maximum(-a, -b); }

inline i64 truncated(double value, i64 lowest, i64 highest) {
  return value != value ? 0 : value < lowest ? lowest : value > highest ? highest : i64(value);
}

inline i32 truncated_i32(float value) { return truncated(value, -0x80000000ll, 0x7fffffff); }
inline u32 truncated_u32(float value) { return truncated(value, 0, 0xffffffff); }
inline i32 nearest_i32(float value) { return truncated_i32(rintf(value)); }
inline u32 nearest_u32(float value) { return truncated_u32(rintf(value)); }

inline u32 saturated_code(float value, int fraction_bits, int least_exponent, float largest) {
  if (value != value) return 0x7f;
  const float size = minimum(fabsf(value), largest);
  const int exponent = -smaller(-least_exponent, size == 0 ? 99 : -__builtin_ilogbf(size));
  const u32 steps = rintf(__builtin_ldexpf(size, fraction_bits - exponent));
  const u32 sign = __builtin_signbit(value) ? 0x80 : 0;
  return sign | (((exponent - least_exponent) << fraction_bits) + steps);
}

inline u32 saturated_e4m3(float value) { return saturated_code(value, 3, -6, 448); }
inline u32 saturated_e5m2(float value) { return saturated_code(value, 2, -14, 57344); }

inline double rough_reciprocal(double value) {
  const auto upper_word = [](double whole) {
    return as_double(__builtin_bit_cast(u64, whole) >> 32 << 32);
  };
  return upper_word(1 / upper_word(value));
}

}  // namespace dotopt
