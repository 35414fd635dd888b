// Kernels include no CUDA header, since the run-time compiler has none.
//
// A source defines DOTOPT_GFX, as 0x942 for gfx942, or else may define DOTOPT_SM, as 80 for sm_80.
#pragma once

// A header of instructions. ptx/ and amd/ each have one of that name, with the same functions.
#define DOTOPT_QUOTED(path) #path
// clang-format off
#ifdef DOTOPT_GFX
#define DOTOPT_LAYER(name) DOTOPT_QUOTED(amd/name.cuh)
#include "amd/builtins.cuh"
#else
#define DOTOPT_LAYER(name) DOTOPT_QUOTED(ptx/name.cuh)
#ifndef DOTOPT_SM
#define DOTOPT_SM 90
#endif
#endif
// clang-format on

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;

#define DOTOPT_INLINE __device__ __forceinline__

namespace dotopt {

#ifdef DOTOPT_GFX
constexpr u32 kWarpLanes = 64;  // a wavefront
#else
constexpr u32 kWarpLanes = 32;
#endif

// What the tensor cores multiply.
enum class Number { kBf16, kF16, kE4M3, kE5M2, kE4M3Fnuz, kE5M2Fnuz, kS8, kU8 };

template <class T>
DOTOPT_INLINE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

template <class T>
DOTOPT_INLINE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

DOTOPT_INLINE constexpr u32 ceil_div(u32 a, u32 b) { return (a + b - 1) / b; }

// Aligned to its size, so that it moves in one instruction.
template <class T, int kCount, int kAlignment = sizeof(T) * kCount>
struct alignas(kAlignment) Vector {
  T at[kCount];
};

}  // namespace dotopt
