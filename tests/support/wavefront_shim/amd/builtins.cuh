// NVRTC's twin of ffi/kernels/amd/builtins.cuh. It has the rest built in.
#pragma once

template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Native {
  T at[kCount];

  T operator[](int i) const { return at[i]; }
};

enum class NativeHalf : unsigned short {};
