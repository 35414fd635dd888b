// AMD's twin of ptx/sums.cuh. Of every sixteen columns, a lane holds four quads of rows in one. If
// the MFMA's operands are swapped, its result is transposed: a lane holds its own quad in four.
#pragma once

#include "dot/lanes.cuh"

namespace dotopt {

template <class Config>
struct SumOrder {
  static constexpr bool kSwapped = Config::kSwapsMfmaOperands;
  static_assert(kSwapped || !Config::kQuadsOfColumns, "a lane has no two adjacent columns");
  static_assert(kSwapped || !Config::kBlockDepth, "a lane has the side values of its own quad");

  static DOTOPT_INLINE u32 column(u32 index, Lane lane) {
    return index / 4 * 16 + (kSwapped ? 4 * lane.pair + index % 4 : lane.quad);
  }
  static DOTOPT_INLINE u32 first_quad(Lane lane) { return kSwapped ? lane.quad : 4 * lane.pair; }
  static DOTOPT_INLINE u32 later_quads(u32 index) { return kSwapped ? 0 : index % 4; }

  static constexpr u32 kScatteringBits = 7;

  static constexpr u32 kTogether = 4;
  static DOTOPT_INLINE u32 side_place(u32 column) { return column; }

  static DOTOPT_INLINE u32 first_of_four(u32 run, Lane lane) { return column(4 * run, lane); }

  template <class Sum>
  static DOTOPT_INLINE Vector<Sum, 4> four_columns(Vector<Sum, 4> own, Lane) {
    return own;
  }
};

}  // namespace dotopt
