// Sixteen bytes on their way to shared memory. cp.async takes no registers, so many stages can be.
#pragma once

#include "ptx/memory.cuh"

namespace dotopt {

template <u32 kStages>
constexpr u32 kStagesInFlight = kStages - 1;

struct Piece {
  // `count` bytes are read, and the rest are zero. It is 0, 16 or kTail.
  template <u32 kTail>
  DOTOPT_INLINE void start(u32 to, const u8* from, u32 count, bool is_wanted) {
    copy_async(to, from, count, is_wanted);
  }

  template <u32 kSwizzleMask>
  DOTOPT_INLINE void finish(u32) const {}
};

}  // namespace dotopt
