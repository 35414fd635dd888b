// The instructions across a wavefront. Its two warps meet in shared memory, at their own barrier.
#pragma once

#include "amdgcn.h"

namespace model {

constexpr u32 kMostWavefronts = 8;

struct Wavefront {
  MatrixCore core;
  u32 values[dotopt::kWarpLanes];
};

DOTOPT_INLINE u32 own_lane() { return threadIdx.x % dotopt::kWarpLanes; }
DOTOPT_INLINE u32 own_number() { return threadIdx.x / dotopt::kWarpLanes; }

DOTOPT_INLINE Wavefront& own_wavefront() {
  __shared__ Wavefront wavefronts[kMostWavefronts];
  if (blockDim.x > kMostWavefronts * dotopt::kWarpLanes || blockDim.x % dotopt::kWarpLanes)
    __trap();
  return wavefronts[own_number()];
}

// Barrier 0 is __syncthreads. This is the form that a warp's lanes may reach at different times.
DOTOPT_INLINE void meet() {
  asm volatile("barrier.sync %0, 64;" ::"r"(1 + own_number()) : "memory");
}

// In each, the second meeting keeps the next instruction from overwriting what this one reads.

__device__ __noinline__ u32 permute(u32 value, u32 lane) {
  own_wavefront().values[own_lane()] = value;
  meet();
  const u32 taken = own_wavefront().values[lane];
  meet();
  return taken;
}

__device__ __noinline__ void mfma(Fragments& own) {
  own_wavefront().core.give(own_lane(), own);
  meet();
  own_wavefront().core.take(own_lane(), own);
  meet();
}

}  // namespace model
