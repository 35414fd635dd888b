// Which sums of its warp a lane holds: its quad of rows, in two of every eight columns.
#pragma once

#include "dot/lanes.cuh"

namespace dotopt {

template <class Config>
struct SumOrder {
  // The lane's `index`th quad of sums is in this column of the instruction, and so many quads
  // after its first.
  static DOTOPT_INLINE u32 column(u32 index, Lane lane) {
    return index / 2 * 8 + 2 * lane.pair + index % 2;
  }
  static DOTOPT_INLINE u32 first_quad(Lane lane) { return lane.quad; }
  static DOTOPT_INLINE u32 later_quads(u32) { return 0; }

  // Spreads the columns that neighbouring lanes store over the banks.
  static constexpr u32 kScatteringBits = 6;

  // The side values of a lane's columns are stored together, so that one load gets kTogether.
  static constexpr u32 kTogether = Config::Right::kTileExtent % 16 ? 2 : 4;
  static DOTOPT_INLINE u32 side_place(u32 column) {
    constexpr u32 kRun = 4 * kTogether;
    return column / kRun * kRun + column % 8 / 2 * kTogether + column % kRun / 8 * 2 + column % 2;
  }

  // Of each `run` of sixteen columns, two neighbouring lanes trade pairs so that each has four
  // adjacent ones.
  static DOTOPT_INLINE u32 first_of_four(u32 run, Lane lane) {
    return 16 * run + lane.pair % 2 * 8 + lane.pair / 2 * 4;
  }

  template <class Sum>
  static DOTOPT_INLINE Vector<Sum, 4> four_columns(Vector<Sum, 4> own, Lane lane) {
    const bool is_odd = lane.pair % 2;
    Vector<Sum, 4> columns;
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
      const Sum early = own.at[i], late = own.at[2 + i];
      const Sum received = __shfl_xor_sync(~0u, is_odd ? early : late, 1);
      columns.at[i] = is_odd ? received : early;
      columns.at[2 + i] = is_odd ? late : received;
    }
    return columns;
  }
};

}  // namespace dotopt
