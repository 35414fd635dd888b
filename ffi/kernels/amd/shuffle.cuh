// AMD's twin of ptx/shuffle.cuh.
#pragma once

#include "types.cuh"

namespace dotopt {

DOTOPT_INLINE u32 from_lane(u32 value, u32 lane) {
  return __builtin_amdgcn_ds_bpermute(sizeof value * lane, value);
}

DOTOPT_INLINE u32 keep(u32 value) { return value; }
DOTOPT_INLINE u32 keep_uniform(u32 value) { return __builtin_amdgcn_readfirstlane(value); }

// Nothing here is asynchronous, so the compiler may move what it likes.
template <class T>
DOTOPT_INLINE void pin(T&) {}

}  // namespace dotopt
