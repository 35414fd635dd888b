// Copies the right operand with its depth in the order in which whole words deliver the left one.
// A sum does not mind the order, and reordering activations is far less work than reordering
// weights.
#pragma once

#include "ptx/launch.cuh"

namespace dotopt {

// Each thread writes one octet.
template <class Config>
DOTOPT_INLINE void reorder_depth(const u16* from, u16* to) {
  constexpr u32 kOctets = Config::kDepth / 8;
  constexpr u32 kWordPairs = Config::kWordCodes / 2;  // and the octets that four words fill
  wait_for_previous_kernel();
  let_next_kernel_start();
  const u64 item = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (item >= u64(Config::kColumns) * kOctets) return;
  const u32 column = item / kOctets, octet = item % kOctets;
  const u16* first = from + Config::kOffset + u64(column) * Config::kColumnStride +
                     octet / kWordPairs * kWordPairs * 8 + octet % kWordPairs;
  Vector<u32, 4> pairs;
#pragma unroll
  for (u32 word = 0; word < 4; ++word) {
    const u16* low = first + word * Config::kWordCodes;
    pairs.at[word] = low[0] | u32(low[kWordPairs]) << 16;
  }
  reinterpret_cast<Vector<u32, 4>*>(to)[item] = pairs;
}

}  // namespace dotopt
