// Reads two arrays once and does next to nothing with them: the least time that a dot can take.
// floor.py defines kThreads and kLoadsPerThread.

__device__ uint4 load_streaming(const uint4* address) {
  uint4 loaded;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(loaded.x), "=r"(loaded.y), "=r"(loaded.z), "=r"(loaded.w)
               : "l"(address));
  return loaded;
}

extern "C" __global__ __launch_bounds__(kThreads) void read_floor(const uint4* values,
                                                                  long long value_vectors,
                                                                  const uint4* scales,
                                                                  long long scale_vectors,
                                                                  float* sink) {
  const long long first = 1LL * blockIdx.x * kThreads * kLoadsPerThread + threadIdx.x;
  const long long last = value_vectors + scale_vectors - 1;

  // Clamping, unlike a branch, lets every load be in flight before the first is needed.
  uint4 loaded[kLoadsPerThread];
#pragma unroll
  for (int i = 0; i < kLoadsPerThread; ++i) {
    const long long index = min(first + i * kThreads, last);
    const bool is_value = index < value_vectors;
    loaded[i] = load_streaming(is_value ? values + index : scales + (index - value_vectors));
  }

  unsigned folded = 0;
#pragma unroll
  for (const uint4& vector : loaded) folded ^= vector.x ^ vector.y ^ vector.z ^ vector.w;
  // The compiler cannot rule this store out, so it keeps the loads.
  if (folded == 0x5bd1e995u) *sink = 0;
}
