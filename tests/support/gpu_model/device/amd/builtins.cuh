// The model's twin of ffi/kernels/amd/builtins.cuh. The rest of it is in builtins.h.
#pragma once

template <class T, int kCount>
using Native __attribute__((vector_size(sizeof(T) * kCount))) = T;
using NativeHalf = _Float16;
