// NVRTC's twin of ffi/kernels/amd/intrinsics.cuh.
#pragma once

#include "types.cuh"

namespace nvidia {
using namespace ::dotopt;
#include "ptx/arithmetic.cuh"
}  // namespace nvidia

namespace dotopt {

using nvidia::dotopt::dot_bytes;
using nvidia::dotopt::F16;

DOTOPT_INLINE u32 permute_bytes(u32 low, u32 high, u32 selector) {
  const u32 paired = selector | selector >> 4;
  return __byte_perm(low, high, (paired & 0xff) | (paired >> 8 & 0xff00));
}

DOTOPT_INLINE float flushing_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

DOTOPT_INLINE float flushing_inverse_root(float value) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

DOTOPT_INLINE double rough_reciprocal(double value) { return 1 / value; }

DOTOPT_INLINE u32 nearest_bf16_pair(float low, float high) {
  return nvidia::dotopt::Bf16::pack(low, high);
}

}  // namespace dotopt
