// The names that NVRTC has built in, for clang on AMD with none of ROCm's headers.
#pragma once

#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __grid_constant__
#define __launch_bounds__(threads, blocks) __attribute__((amdgpu_flat_work_group_size(1, threads)))

struct AlongX {
  unsigned x;
};

#define threadIdx (AlongX{__builtin_amdgcn_workitem_id_x()})
#define blockIdx (AlongX{__builtin_amdgcn_workgroup_id_x()})
#define blockDim (AlongX{__builtin_amdgcn_workgroup_size_x()})
#define gridDim (AlongX{__builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x()})

__device__ __forceinline__ void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// The types that the compiler's built-in functions take.
template <class T, int kCount>
using Native = T __attribute__((ext_vector_type(kCount)));
using NativeHalf = _Float16;
