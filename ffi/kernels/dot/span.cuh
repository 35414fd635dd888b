// A range of columns or of depth whose ends need not be those of a tile.
#pragma once

#include "numeric.cuh"

namespace dotopt {

struct Span {
  u32 first, end;

  DOTOPT_INLINE u32 size() const { return end - first; }
  DOTOPT_INLINE bool holds(u32 at) const { return at - first < size(); }
  DOTOPT_INLINE bool covers(u32 start, u32 count) const {
    return first <= start && start + count <= end;
  }

  // Of a word with kValues from `at` on, the bits of those that are inside.
  template <u32 kValues>
  DOTOPT_INLINE u32 bits_inside(u32 at) const {
    const auto bits_from = [&](u32 edge) {
      return shift_left(~0u, (at < edge ? smaller(edge - at, kValues) : 0) * 32 / kValues);
    };
    return bits_from(first) & ~bits_from(end);
  }
};

}  // namespace dotopt
