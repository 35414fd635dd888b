// The model's twin of ffi/kernels/ptx/streaming.cuh.
#pragma once

#include "accesses.h"

namespace dotopt {

// As one access, so that the model checks its alignment.
inline Vector<u64, 2> load_read_only(const u8* from) {
  const auto words = *reinterpret_cast<const volatile unsigned __int128*>(from);
  return {u64(words), u64(words >> 64)};
}

inline void store_non_temporal(u8* to, const Vector<u64, 2>& words) {
  model::store_global(to, &words, sizeof words);
}

}  // namespace dotopt
