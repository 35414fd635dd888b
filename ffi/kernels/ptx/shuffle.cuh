// Values of a warp's other lanes, and where the compiler keeps a value.
#pragma once

#include "types.cuh"

namespace dotopt {

// For a whole warp. `lane` counts modulo kWarpLanes.
DOTOPT_INLINE u32 from_lane(u32 value, u32 lane) { return __shfl_sync(~0u, value, lane); }

// Keeps the compiler from moving a value's computation or use across a wgmma fence or wait.
DOTOPT_INLINE void pin(u32& value) { asm volatile("" : "+r"(value)::"memory"); }
DOTOPT_INLINE void pin(i32& value) { asm volatile("" : "+r"(value)::"memory"); }
DOTOPT_INLINE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }

template <class T, int kCount>
DOTOPT_INLINE void pin(T (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) pin(values[i]);
}

// The compiler cannot see through a shuffle, so it keeps the value in a register instead of working
// it out again for every stage.
DOTOPT_INLINE u32 keep(u32 value) { return __shfl_sync(~0u, value, threadIdx.x % kWarpLanes); }

// For a value that all lanes share. Knowing that, the compiler uses a uniform register.
DOTOPT_INLINE u32 keep_uniform(u32 value) { return __shfl_sync(~0u, value, 0); }

}  // namespace dotopt
