// Kernels include no CUDA header, since the run-time compiler has none.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;

#define DOTOPT_INLINE __device__ __forceinline__

namespace dotopt {

constexpr u32 kWarpLanes = 32;

template <class T>
DOTOPT_INLINE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

DOTOPT_INLINE constexpr u32 ceil_div(u32 a, u32 b) { return (a + b - 1) / b; }

// Aligned to its size, so that it moves in one instruction.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Vector {
  T at[kCount];
};

}  // namespace dotopt
