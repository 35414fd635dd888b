// AMD's twin of the plain accesses in ptx/memory.cuh. A shared address is an offset into LDS.
#pragma once

#include "types.cuh"

namespace dotopt {

extern __shared__ __attribute__((aligned(16))) u8 shared_memory[];

DOTOPT_INLINE u32 shared_start() { return 0; }

template <int kWords>
DOTOPT_INLINE void load_shared(u32* words, u32 from) {
  const auto loaded = *reinterpret_cast<const Native<u32, kWords>*>(shared_memory + from);
#pragma unroll
  for (int i = 0; i < kWords; ++i) words[i] = loaded[i];
}

DOTOPT_INLINE u32 load_shared_mergeable(u32 from) {
  return *reinterpret_cast<const u32*>(shared_memory + from);
}

DOTOPT_INLINE void store_shared(u32 to, u32 word) {
  *reinterpret_cast<u32*>(shared_memory + to) = word;
}

DOTOPT_INLINE void store_shared(u32 to, const u32 (&words)[4]) {
  *reinterpret_cast<Native<u32, 4>*>(shared_memory + to) = {words[0], words[1], words[2], words[3]};
}

template <class Word>
DOTOPT_INLINE void store_global(Word* to, const Vector<Word, 4>& words) {
  *reinterpret_cast<Native<Word, 4>*>(to) = __builtin_bit_cast(Native<Word, 4>, words);
}

}  // namespace dotopt
