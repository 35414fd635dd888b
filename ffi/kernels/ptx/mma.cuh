// One warp's multiplication of 16 rows by 8 columns. Lanes hold the left operand, its positions and
// the sums just as they do for wgmma.
#pragma once

#include "types.cuh"

namespace dotopt {

#define DOTOPT_MMA(instruction, sum, operands, ...)                                     \
  asm volatile(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, " operands ";"         \
               : sum(sums[0]), sum(sums[1]), sum(sums[2]), sum(sums[3])                 \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), \
                 "r"(right[1])__VA_OPT__(, ) __VA_ARGS__)

template <Number kLeft, Number kRight, class Sum>
DOTOPT_INLINE void mma(Sum* sums, const u32 (&left)[4], const u32* right) {
#define DOTOPT_FORM(a, b, form, sum)                       \
  if constexpr (kLeft == Number::a && kRight == Number::b) \
    DOTOPT_MMA("mma.sync.aligned." form, sum, "{%8, %9}, {%0, %1, %2, %3}");
  DOTOPT_FORM(kBf16, kBf16, "m16n8k16.row.col.f32.bf16.bf16.f32", "+f")
  DOTOPT_FORM(kF16, kF16, "m16n8k16.row.col.f32.f16.f16.f32", "+f")
  DOTOPT_FORM(kE4M3, kE4M3, "m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f")
  DOTOPT_FORM(kE4M3, kE5M2, "m16n8k32.row.col.f32.e4m3.e5m2.f32", "+f")
  DOTOPT_FORM(kE5M2, kE4M3, "m16n8k32.row.col.f32.e5m2.e4m3.f32", "+f")
  DOTOPT_FORM(kE5M2, kE5M2, "m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f")
  DOTOPT_FORM(kS8, kS8, "m16n8k32.row.col.s32.s8.s8.s32", "+r")
  DOTOPT_FORM(kS8, kU8, "m16n8k32.row.col.s32.s8.u8.s32", "+r")
  DOTOPT_FORM(kU8, kS8, "m16n8k32.row.col.s32.u8.s8.s32", "+r")
  DOTOPT_FORM(kU8, kU8, "m16n8k32.row.col.s32.u8.u8.s32", "+r")
#undef DOTOPT_FORM
  static_assert(kLeft != Number::kE4M3Fnuz && kLeft != Number::kE5M2Fnuz, "those are AMD's");
}

// One of each quad's two pairs of lanes gives the positions.
template <Number kType, u32 kLanePair>
DOTOPT_INLINE void sparse_mma(float* sums, const u32 (&left)[4], const u32* right, u32 positions) {
#define DOTOPT_SPARSE(type)                                                                        \
  DOTOPT_MMA("mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32." type "." type ".f32",   \
             "+f", "{%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, %13", "r"(right[2]), "r"(right[3]), \
             "r"(positions), "n"(kLanePair))
  if constexpr (kType == Number::kBf16) {
    DOTOPT_SPARSE("bf16");
  } else {
    DOTOPT_SPARSE("f16");
  }
#undef DOTOPT_SPARSE
}

#undef DOTOPT_MMA

}  // namespace dotopt
