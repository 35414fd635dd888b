// What the compiler gives to every kernel. The runtime defines what is only declared here.
#pragma once

#include "types.cuh"

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)

struct Dim3 {
  u32 x, y, z;
};

extern Dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();

#ifdef DOTOPT_GFX
#include "amdgcn.h"
#else
namespace model {
u64 shuffle(u32 mask, u64 value, u32 lane);
u32 own_lane();
}  // namespace model

void __syncwarp(u32 mask = ~0u);
u32 __ballot_sync(u32 mask, bool condition);

inline bool __all_sync(u32 mask, bool condition) { return __ballot_sync(mask, condition) == mask; }
inline bool __any_sync(u32 mask, bool condition) { return __ballot_sync(mask, condition) != 0; }

template <class T>
T __shfl_sync(u32 mask, T value, u32 lane) {
  if constexpr (sizeof(T) == 8) {
    return __builtin_bit_cast(T, model::shuffle(mask, __builtin_bit_cast(u64, value), lane));
  } else {
    return __builtin_bit_cast(T, u32(model::shuffle(mask, __builtin_bit_cast(u32, value), lane)));
  }
}

template <class T>
T __shfl_xor_sync(u32 mask, T value, u32 flip) {
  return __shfl_sync(mask, value, model::own_lane() ^ flip);
}

inline int __popc(u32 bits) { return __builtin_popcount(bits); }
inline int __ffs(u32 bits) { return __builtin_ffs(bits); }
inline int __clz(u32 bits) { return bits ? __builtin_clz(bits) : 32; }
inline u32 __umulhi(u32 a, u32 b) { return u64(a) * b >> 32; }
#endif
