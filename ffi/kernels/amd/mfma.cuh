// One wavefront's multiplication of 16 rows by 16 columns.
//
// Lane l gives row l % 16 of `a` and column l % 16 of `b`, at part l / 16 of the depth. It holds
// column l % 16 of the sums, in the four rows from 4 * (l / 16).
#pragma once

#include "types.cuh"

namespace dotopt {

// The same instructions mean fnuz on gfx942 and OCP's types on gfx950.
constexpr Number kFp8 = DOTOPT_GFX == 0x942 ? Number::kE4M3Fnuz : Number::kE4M3;
constexpr Number kBf8 = DOTOPT_GFX == 0x942 ? Number::kE5M2Fnuz : Number::kE5M2;

template <Number kA, Number kB, class Sum>
DOTOPT_INLINE Vector<Sum, 4> mfma(Vector<u32, 2> a, Vector<u32, 2> b, Vector<Sum, 4> sums) {
  using Shorts = Native<short, 4>;
  using Halves = Native<NativeHalf, 4>;
  auto c = __builtin_bit_cast(Native<Sum, 4>, sums);
#define DOTOPT_MFMA(name, Operand)                                                                 \
  c = __builtin_amdgcn_mfma_##name(__builtin_bit_cast(Operand, a), __builtin_bit_cast(Operand, b), \
                                   c, 0, 0, 0)
  if constexpr (kA == Number::kBf16 && kB == kA) {
    DOTOPT_MFMA(f32_16x16x16bf16_1k, Shorts);
  } else if constexpr (kA == Number::kF16 && kB == kA) {
    DOTOPT_MFMA(f32_16x16x16f16, Halves);
#if DOTOPT_GFX == 0x90a
  } else {
    static_assert(kA == Number::kS8 && kB == kA, "gfx90a has no other instruction");
    c = __builtin_amdgcn_mfma_i32_16x16x16i8(a.at[0], b.at[0], c, 0, 0, 0);
    c = __builtin_amdgcn_mfma_i32_16x16x16i8(a.at[1], b.at[1], c, 0, 0, 0);
#else
  } else if constexpr (kA == Number::kS8 && kB == kA) {
    DOTOPT_MFMA(i32_16x16x32_i8, i64);
  } else if constexpr (kA == kFp8 && kB == kFp8) {
    DOTOPT_MFMA(f32_16x16x32_fp8_fp8, i64);
  } else if constexpr (kA == kFp8 && kB == kBf8) {
    DOTOPT_MFMA(f32_16x16x32_fp8_bf8, i64);
  } else if constexpr (kA == kBf8 && kB == kFp8) {
    DOTOPT_MFMA(f32_16x16x32_bf8_fp8, i64);
  } else {
    static_assert(kA == kBf8 && kB == kBf8, "this GPU has the other kind of fp8");
    DOTOPT_MFMA(f32_16x16x32_bf8_bf8, i64);
#endif
  }
#undef DOTOPT_MFMA
  return __builtin_bit_cast(Vector<Sum, 4>, c);
}

// A lane has two 2:4 blocks. Each word of `kept` is one's values, and each of the two lowest
// nibbles of `positions` says where they go.
template <Number kType>
DOTOPT_INLINE Vector<float, 4> sparse_mfma(Vector<u32, 2> kept, u32 positions, Vector<u32, 4> b,
                                           Vector<float, 4> sums) {
#if DOTOPT_GFX == 0x90a  // which has no sparse instruction
#pragma unroll
  for (u32 block = 0; block < 2; ++block) {
    const auto placed = [&](u32 i) {
      return u64(u16(kept.at[block] >> 16 * i)) << 16 * (positions >> (4 * block + 2 * i) & 3);
    };
    sums = mfma<kType, kType>(__builtin_bit_cast(Vector<u32, 2>, placed(0) | placed(1)),
                              {b.at[2 * block], b.at[2 * block + 1]}, sums);
  }
  return sums;
#else
  using Shorts = Native<short, 4>;
  using Halves = Native<NativeHalf, 4>;
  using MoreShorts = Native<short, 8>;
  using MoreHalves = Native<NativeHalf, 8>;
  auto c = __builtin_bit_cast(Native<float, 4>, sums);
  if constexpr (kType == Number::kBf16) {
    c = __builtin_amdgcn_smfmac_f32_16x16x32_bf16(
        __builtin_bit_cast(Shorts, kept), __builtin_bit_cast(MoreShorts, b), c, positions, 0, 0);
  } else {
    c = __builtin_amdgcn_smfmac_f32_16x16x32_f16(
        __builtin_bit_cast(Halves, kept), __builtin_bit_cast(MoreHalves, b), c, positions, 0, 0);
  }
  return __builtin_bit_cast(Vector<float, 4>, c);
#endif
}

}  // namespace dotopt
