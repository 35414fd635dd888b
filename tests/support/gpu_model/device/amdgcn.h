// The built-in functions that amd/mfma.cuh and amd/shuffle.cuh call, for the targets that have
// them.
#pragma once

#include "matrix_core.h"

namespace model {

// Each needs all lanes of a wavefront.
__device__ u32 permute(u32 value, u32 lane);
__device__ void mfma(Fragments& own);

// The modifiers, which broadcast lanes or choose other positions, are not modelled. Of all numbers
// only a literal 0 converts to this.
using Zero = decltype(nullptr);

template <class T>
DOTOPT_INLINE void copy_words(u32* to, T from) {
  using Words = dotopt::Vector<u32, sizeof from / 4>;
  const auto words = __builtin_bit_cast(Words, from);
  for (u32 word : words.at) *to++ = word;
}

template <class A, class B, class Sums>
DOTOPT_INLINE Sums multiplied(Number a_type, Number b_type, A a, B b, Sums sums, u32 positions) {
  Fragments own{a_type, b_type, sizeof a / 4, sizeof b / 4, {}, {}, positions};
  copy_words(own.a, a);
  copy_words(own.b, b);
  copy_words(own.sums, sums);
  mfma(own);
  const dotopt::Vector<u32, 4> words{own.sums[0], own.sums[1], own.sums[2], own.sums[3]};
  return __builtin_bit_cast(Sums, words);
}

}  // namespace model

DOTOPT_INLINE u32 __builtin_amdgcn_ds_bpermute(u32 byte, u32 value) {
  return model::permute(value, byte / 4 % 64);
}

DOTOPT_INLINE u32 __builtin_amdgcn_readfirstlane(u32 value) { return model::permute(value, 0); }

#define MODEL_MFMA(name, Sum, a_type, b_type, ...)                                             \
  DOTOPT_INLINE Native<Sum, 4> __builtin_amdgcn_mfma_##name(                                   \
      __VA_ARGS__ a, __VA_ARGS__ b, Native<Sum, 4> c, model::Zero, model::Zero, model::Zero) { \
    return model::multiplied(model::Number::a_type, model::Number::b_type, a, b, c, 0);        \
  }

#define MODEL_SMFMAC(name, type, Element)                                                         \
  DOTOPT_INLINE Native<float, 4> __builtin_amdgcn_smfmac_##name(                                  \
      Native<Element, 4> a, Native<Element, 8> b, Native<float, 4> c, u32 positions, model::Zero, \
      model::Zero) {                                                                              \
    return model::multiplied(model::Number::type, model::Number::type, a, b, c, positions);       \
  }

#define MODEL_FP8(fp8, bf8)                              \
  MODEL_MFMA(f32_16x16x32_fp8_fp8, float, fp8, fp8, i64) \
  MODEL_MFMA(f32_16x16x32_fp8_bf8, float, fp8, bf8, i64) \
  MODEL_MFMA(f32_16x16x32_bf8_fp8, float, bf8, fp8, i64) \
  MODEL_MFMA(f32_16x16x32_bf8_bf8, float, bf8, bf8, i64)

MODEL_MFMA(f32_16x16x16bf16_1k, float, kBf16, kBf16, Native<short, 4>)
MODEL_MFMA(f32_16x16x16f16, float, kF16, kF16, Native<NativeHalf, 4>)
#if DOTOPT_GFX == 0x90a
MODEL_MFMA(i32_16x16x16i8, i32, kS8, kS8, i32)
#else
MODEL_MFMA(i32_16x16x32_i8, i32, kS8, kS8, i64)
MODEL_SMFMAC(f32_16x16x32_bf16, kBf16, short)
MODEL_SMFMAC(f32_16x16x32_f16, kF16, NativeHalf)
#endif
#if DOTOPT_GFX == 0x942
MODEL_FP8(kE4M3Fnuz, kE5M2Fnuz)
#elif DOTOPT_GFX == 0x950
MODEL_FP8(kE4M3, kE5M2)
#endif
