// AMD's twin of ptx/streaming.cuh. It has no inline assembly, so that the compiler places the
// waits.
#pragma once

#include "types.cuh"

namespace dotopt {

using NativeWords = Native<u64, 2>;
using GlobalWords = __attribute__((address_space(1))) NativeWords;

DOTOPT_INLINE Vector<u64, 2> load_read_only(const u8* from) {
  const NativeWords words = *(const GlobalWords*)from;
  return {words.x, words.y};
}

DOTOPT_INLINE void store_non_temporal(u8* to, const Vector<u64, 2>& words) {
  __builtin_nontemporal_store(NativeWords{words.at[0], words.at[1]}, (GlobalWords*)to);
}

}  // namespace dotopt
