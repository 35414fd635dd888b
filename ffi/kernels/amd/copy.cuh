// AMD's twin of ptx/copy.cuh. A piece waits in registers, so only one stage can be on its way.
#pragma once

#include "amd/memory.cuh"
#include "amd/streaming.cuh"

namespace dotopt {

template <u32>
constexpr u32 kStagesInFlight = 1;

DOTOPT_INLINE void commit_copies() {}
template <u32>
DOTOPT_INLINE void await_copies() {}

class Piece {
  Vector<u64, 2> halves_;

 public:
  template <u32 kTail>
  DOTOPT_INLINE void start(u32, const u8* from, u32 count, bool is_wanted) {
    if (!is_wanted) return;
    halves_ = {};
    if (count == sizeof halves_) {
      halves_ = load_read_only(from);
    } else if (count > 0) {
#pragma unroll
      for (u32 i = 0; i != kTail; ++i) halves_.at[i / 8] |= u64(from[i]) << i % 8 * 8;
    }
  }

  // A swizzle can exchange the two halves.
  template <u32 kSwizzleMask>
  DOTOPT_INLINE void finish(u32 to) const {
    const u32 turn = to & kSwizzleMask & 8;
    const u64 low = turn ? halves_.at[1] : halves_.at[0],
              high = turn ? halves_.at[0] : halves_.at[1];
    store_shared(to - turn, {u32(low), u32(low >> 32), u32(high), u32(high >> 32)});
  }
};

}  // namespace dotopt
