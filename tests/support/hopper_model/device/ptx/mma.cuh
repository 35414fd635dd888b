// The model's twin of ffi/kernels/ptx/mma.cuh.
#pragma once

#include "ptx/warpgroup.cuh"

namespace dotopt {

template <Number kType>
constexpr model::Type kHalfType = kType == Number::kBf16 ? model::Type::bf16 : model::Type::f16;

template <Number kType, Number>
void mma(float* sums, const u32 (&left)[4], const u32* right) {
  model::mma({8, kHalfType<kType>, kHalfType<kType>}, sums, left, right, 0);
}

template <Number kType, u32 kLanePair>
void sparse_mma(float* sums, const u32 (&left)[4], const u32* right, u32 positions) {
  model::mma({8, kHalfType<kType>, kHalfType<kType>, false, false, true, kLanePair}, sums, left,
             right, positions);
}

}  // namespace dotopt
