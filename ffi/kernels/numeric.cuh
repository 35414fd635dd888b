// JAX's arithmetic, for generated code. A scalar of any float type is held in a float and one of
// any integer type in 32 bits; after each operation it is rounded or wrapped to its written type.
// Nothing here may compile to a call or a branch: ptxas then serialises the kernel's wgmmas.
#pragma once

#include "types.cuh"
#include DOTOPT_LAYER(arithmetic)
#include DOTOPT_LAYER(scalar)

namespace dotopt {

template <class Half>
DOTOPT_INLINE float round_to(float value) {
  return Half::high(Half::pack(0.0f, value));
}

// The narrow floats. `decode` ignores the bits above a code, and `encode` rounds as XLA does.
// `to_f16` takes a code in the low byte of each half, with anything above them.

// The code of a value's size, if there were no largest code. Infinity and NaN give large ones.
template <int kFractionBits, int kBias>
DOTOPT_INLINE u32 unbounded_code(float value) {
  constexpr u32 kDropped = 23 - kFractionBits, kLeastNormal = (128 - kBias) << 23;
  const u32 bits = as_bits(fabsf(value));
  const u32 rounded = (bits + (1u << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >> kDropped;
  // This float's last place is the subnormals' step, so a sum with it counts the steps.
  constexpr u32 kCounter = kLeastNormal + (kDropped << 23);
  const u32 steps = as_bits(fabsf(value) + as_float(kCounter)) - kCounter;
  return bits < kLeastNormal ? steps : rounded - ((127 - kBias) << kFractionBits);
}

DOTOPT_INLINE u32 sign_of_byte(float value) { return as_bits(value) >> 24 & 0x80; }

// Two codes with four exponent bits, with their fields moved to f16's. The bias is still theirs.
DOTOPT_INLINE u32 e4m3_fields(u32 codes) {
  return ((codes & 0x00ff00ff) + (codes & 0x00800080)) << 7;
}

struct E4M3 {
#if DOTOPT_SM >= 89
  static DOTOPT_INLINE u32 to_f16(u32 codes) {
    return e4m3_to_f16_pair(u16(pick_bytes(codes, 0, 0x0020)));
  }
  static DOTOPT_INLINE float decode(u32 code) { return F16::low(e4m3_to_f16_pair(u16(code))); }
  // It has no infinity, so overflow gives NaN.
  static DOTOPT_INLINE u32 encode(float value) {
    return saturated_e4m3(value) | (fabsf(value) > 464 ? 0x7f : 0);
  }
#else
  static DOTOPT_INLINE u32 to_f16(u32 codes) {
    // Only NaN's code carries into the exponent's top bit.
    const u32 fields = e4m3_fields(codes), carries = (fields + 0x00800080) & 0x40004000;
    return F16::mul(fields | carries, 0x5c005c00);  // 2^8
  }
  static DOTOPT_INLINE float decode(u32 code) { return F16::low(to_f16(code)); }
  static DOTOPT_INLINE u32 encode(float value) {
    return sign_of_byte(value) | smaller(unbounded_code<3, 7>(value), 0x7fu);
  }
#endif
};

// The top byte of f16.
struct E5M2 {
  static DOTOPT_INLINE u32 to_f16(u32 codes) { return pick_bytes(codes, 0, 0x2404); }
  static DOTOPT_INLINE float decode(u32 code) { return F16::low(code << 8); }
  // Infinity's code follows the largest value's.
  static DOTOPT_INLINE u32 encode(float value) {
#if DOTOPT_SM >= 89
    return saturated_e5m2(value) + (fabsf(value) >= 61440);
#else
    const u32 largest = value != value ? 0x7f : 0x7c;
    return sign_of_byte(value) | smaller(unbounded_code<2, 15>(value), largest);
#endif
  }
};

// These have no infinity, and their one NaN has the code that -0 would have.
template <int kFractionBits, int kBias>
struct Fnuz {
  static DOTOPT_INLINE u32 to_f16(u32 codes) {
    const u32 nans = codes & ~((codes & 0x007f007f) + 0x007f007f) & 0x00800080;
    // A factor's exponent fills up where the code is NaN's, and infinity times zero is NaN.
    if constexpr (kFractionBits == 3) {
      return F16::mul(e4m3_fields(codes), 0x58005800 + nans * (0x2400 / 0x80));  // 2^7
    } else {
      // Each is half of what f16 reads. Large ones are halved first, or f16 might read infinity.
      const u32 halved = (codes & 0x00400040) << 4;
      return F16::mul(E5M2::to_f16(codes) - halved, 0x38003800 + halved + nans * (0x4400 / 0x80));
    }
  }
  static DOTOPT_INLINE float decode(u32 code) { return F16::low(to_f16(code)); }
  static DOTOPT_INLINE u32 encode(float value) {
    const u32 size = smaller(unbounded_code<kFractionBits, kBias>(value), 0x80u);
    return size | (sign_of_byte(value) & (size + 0x7f));  // zero does not carry into the sign
  }
};

using E4M3FNUZ = Fnuz<3, 8>;
using E5M2FNUZ = Fnuz<2, 16>;

// An exponent alone. Code 0 is 2^-127 and code 255 is NaN.
struct E8M0 {
  static DOTOPT_INLINE float decode(u32 code) {
    const float value = as_float(larger(code << 23 & 0x7f800000u, 1u << 22));
    return multiply_add(value, 0.0f, value);  // infinity becomes NaN
  }
  // Only for a value that the type holds.
  static DOTOPT_INLINE u32 encode(float value) { return u8(as_bits(value) >> 23); }
};

struct E2M1 {
  static DOTOPT_INLINE float decode(u32 code) {
    return F16::low((code & 8) << 12 | (code & 7) << 9) * 0x1p14f;
  }
  // Counts the midpoints below the value; a tie goes to the even code. NaN gives zero.
  static DOTOPT_INLINE u32 encode(float value) {
    const float size = fabsf(value);
    return (as_bits(value) >> 28 & 8) + (size > 0.25f) + (size >= 0.75f) + (size > 1.25f) +
           (size >= 1.75f) + (size > 2.5f) + (size >= 3.5f) + (size > 5);
  }
};

template <int kExponentBits, int kFractionBits>
DOTOPT_INLINE float reduce_precision(float value) {
  u32 bits = as_bits(value);
  if constexpr (constexpr int kDropped = 23 - kFractionBits; kDropped > 0) {
    bits = (bits + (1u << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >> kDropped << kDropped;
  }
  if constexpr (kExponentBits < 8) {
    constexpr u32 kBias = (1 << (kExponentBits - 1)) - 1;
    const u32 exponent = u8(bits >> 23), sign = bits & 0x80000000u;
    bits = exponent > 127 + kBias ? sign | 0x7f800000u : exponent <= 127 - kBias ? sign : bits;
  }
  return value != value ? value : as_float(bits);
}

DOTOPT_INLINE bool is_finite(float value) { return fabsf(value) < as_float(0x7f800000u); }

// IEEE division branches to a subroutine. These do not, and round to the same 16-bit float: a
// quotient of p-bit numbers is at least 2^-(2p+1) away from a tie, relative to its size.
DOTOPT_INLINE float divide(Bf16, float a, float b) { return a * reciprocal(b); }

DOTOPT_INLINE float divide(F16, float a, float b) {
  const float estimate = a * reciprocal(b);
  const float refined = multiply_add(multiply_add(-estimate, b, a), reciprocal(b), estimate);
  // Refining makes NaN of an infinite operand, and can lose the sign of zero.
  return refined != refined || estimate == 0 ? estimate : refined;
}

// Right to 52 bits, which is enough to round a quotient of floats.
DOTOPT_INLINE double wide_reciprocal(double value) {
  const double rough = rough_reciprocal(value), error = fma(-rough, value, 1.0);
  return error != error ? rough : fma(rough, fma(error, error, error), rough);
}

DOTOPT_INLINE float divide(float a, float b) { return float(a * wide_reciprocal(b)); }

constexpr double kUnitStep = 0x1.8p52;  // a sum with this is rounded to an integer

// Exact, as fmodf is, but with no loop. Each step takes off 40 bits of the quotient.
DOTOPT_INLINE float remainder_of(float a, float b) {
  double rest = fabsf(a), divisor = fabsf(b) * 0x1p240;
  double inverse = wide_reciprocal(fabsf(b)) * 0x1p-240;
#pragma unroll
  for (int step = 0; step < 7; ++step, divisor *= 0x1p-40, inverse *= 0x1p40) {
    rest = fma(kUnitStep - fma(rest, inverse, kUnitStep), divisor, rest);
  }
  const float size = float(rest < 0 ? rest + fabsf(b) : rest);
  return fabsf(a) < fabsf(b) ? a : copysignf(size, a);
}

// Correctly rounded, by two Newton steps in double.
DOTOPT_INLINE float square_root(float value) {
  const double inverse = inverse_root(value), half = inverse * 0.5;
  double root = value * inverse;
  root = fma(fma(-root, root, double(value)), half, root);
  root = fma(fma(-root, root, double(value)), half, root);
  return value >= 0 && root != root ? value : float(root);  // zero and infinity
}

// The built-in log1pf and powf branch. These do not.

DOTOPT_INLINE float log_one_plus(float value) {
  const float sum = 1 + value, lost = (value - (sum - 1)) * reciprocal(sum);
  return logf(sum) + (is_finite(lost) ? lost : 0);
}

constexpr double kLn2 = 0.6931471805599453;

// For a positive, finite value: its exponent, plus a series for atanh((m - 1) / (m + 1)).
DOTOPT_INLINE double wide_log2(float value) {
  const bool is_subnormal = value < 0x1p-126f;
  const u32 bits = as_bits(is_subnormal ? value * 0x1p24f : value);
  const i32 exponent = i32(bits - as_bits(0.70710678f)) >> 23;
  const double mantissa = as_float(bits - (u32(exponent) << 23));
  const double ratio = (mantissa - 1) * wide_reciprocal(mantissa + 1);
  double series = 0;
#pragma unroll
  for (int odd = 15; odd > 0; odd -= 2) series = fma(series, ratio * ratio, 2 / kLn2 / odd);
  return fma(series, ratio, double(exponent - 24 * is_subnormal));
}

DOTOPT_INLINE double wide_exp2(double value) {
  const double clipped = value < -200 ? -200 : value > 200 ? 200 : value;
  const double whole = clipped + kUnitStep - kUnitStep, rest = (clipped - whole) * kLn2;
  double series = 1;
#pragma unroll
  for (int term = 10; term > 0; --term) series = fma(series, rest * (1.0 / term), 1.0);
  return series * as_double(u64(nearest_i32(whole) + 1023) << 52);
}

DOTOPT_INLINE float power(float base, float exponent) {
  const float size = fabsf(base);
  const bool is_ordinary = size > 0 && is_finite(size), is_whole = floorf(exponent) == exponent;
  const bool is_odd = is_whole && floorf(exponent / 2) != exponent / 2;
  const double logarithm = wide_log2(size), limit = (size - 1) * as_float(0x7f800000u);
  float result = float(wide_exp2(exponent * (is_ordinary ? logarithm : limit)));
  result = size == 1 && exponent == exponent ? 1 : result;
  result = is_odd ? copysignf(result, base) : result;
  result = is_ordinary && base < 0 && !is_whole ? as_float(0x7fc00000u) : result;
  return base == 1 || exponent == 0 ? 1 : result;
}

// In XLA a / 0 has every bit set, a % 0 is a, and overflow wraps. In C++ they are undefined.
DOTOPT_INLINE u32 divide(u32 a, u32 b) { return a / (b + !b) | (b ? 0 : ~0u); }
DOTOPT_INLINE u32 magnitude(i32 value) { return value < 0 ? -u32(value) : value; }

DOTOPT_INLINE i32 divide(i32 a, i32 b) {
  const u32 size = divide(magnitude(a), magnitude(b));
  return b != 0 && (a ^ b) < 0 ? -size : size;
}

template <class Integer>
DOTOPT_INLINE Integer remainder_of(Integer a, Integer b) {
  return u32(a) - u32(divide(a, b)) * u32(b);
}

DOTOPT_INLINE float sign(float value) { return fabsf(value) > 0 ? copysignf(1, value) : value; }
DOTOPT_INLINE i32 sign(i32 value) { return (value > 0) - (value < 0); }
DOTOPT_INLINE u32 sign(u32 value) { return value != 0; }

template <int kBits>
DOTOPT_INLINE i32 wrap_signed(u32 bits) {
  return i32(bits << (32 - kBits)) >> (32 - kBits);
}

template <int kBits>
DOTOPT_INLINE u32 wrap_unsigned(u32 bits) {
  return bits & (~0u >> (32 - kBits));
}

template <class Integer>
DOTOPT_INLINE Integer maximum(Integer a, Integer b) {
  return a > b ? a : b;
}

template <class Integer>
DOTOPT_INLINE Integer minimum(Integer a, Integer b) {
  return smaller(a, b);
}

// In XLA a shift by the whole width or more empties the value; in C++ it is undefined.
DOTOPT_INLINE u32 shift_left(u32 bits, u32 count) { return count < 32 ? bits << count : 0; }
DOTOPT_INLINE u32 shift_right(u32 bits, u32 count) { return count < 32 ? bits >> count : 0; }
DOTOPT_INLINE i32 shift_right(i32 value, u32 count) { return value >> smaller(count, 31u); }

template <class Integer>
DOTOPT_INLINE u32 clamp_index(Integer index, u32 size) {
  return smaller(larger(index, Integer(0)), Integer(size - 1));
}

// Comparisons, since an array indexed at run time would go to local memory.
template <u32... kValues>
DOTOPT_INLINE u32 pick(u32 index) {
  u32 position = 0, value = 0;
  ((value = index == position++ ? kValues : value), ...);
  return value;
}

// Element `index` of an array that is read as kBits-wide codes, in the low bits of the result.
template <int kBits>
DOTOPT_INLINE u32 load_code(const void* array, i64 index) {
  if constexpr (kBits < 8) {
    constexpr int kPerByte = 8 / kBits;
    return static_cast<const u8*>(array)[u64(index) / kPerByte] >> (u64(index) % kPerByte * kBits);
  } else if constexpr (kBits == 8) {
    return static_cast<const u8*>(array)[index];
  } else if constexpr (kBits == 16) {
    return static_cast<const u16*>(array)[index];
  } else {
    return static_cast<const u32*>(array)[index];
  }
}

// Element `first + i`, where `first` is a multiple of four. The four come in one load.
template <int kBits>
DOTOPT_INLINE u32 load_of_four(const void* array, i64 first, u32 i) {
  if constexpr (kBits <= 8) {
    return load_code<4 * kBits>(array, u64(first) / 4) >> i * kBits;
  } else if constexpr (kBits == 16) {
    return static_cast<const u64*>(array)[u64(first) / 4] >> i * kBits;
  } else {
    const auto four = static_cast<const Vector<u32, 4>*>(array)[u64(first) / 4];
    return four.at[i];
  }
}

}  // namespace dotopt
