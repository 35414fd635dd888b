// The model's twin of ffi/kernels/ptx/mma.cuh.
#pragma once

#include "ptx/warpgroup.cuh"

namespace dotopt {

template <Number kLeft, Number kRight, class Sum>
void mma(Sum* sums, const u32 (&left)[4], const u32* right) {
  constexpr auto are_among = [](Number a, Number b) {
    return (kLeft == a || kLeft == b) && (kRight == a || kRight == b);
  };
  constexpr bool kAreHalves = kLeft == kRight && are_among(Number::kBf16, Number::kF16);
  constexpr bool kAreFp8 = DOTOPT_SM >= 89 && are_among(Number::kE4M3, Number::kE5M2);
  static_assert(__is_same(Sum, float) ? kAreHalves || kAreFp8 : are_among(Number::kS8, Number::kU8),
                "this GPU has no such instruction");
  model::mma({8, kLeft, kRight}, sums, left, right, 0);
}

template <Number kType, u32 kLanePair>
void sparse_mma(float* sums, const u32 (&left)[4], const u32* right, u32 positions) {
  model::mma({8, kType, kType, false, false, true, kLanePair}, sums, left, right, positions);
}

}  // namespace dotopt
