// A lane's share of a tile's sums, as quads of rows. SumOrder says where those lie.
#pragma once

#include "dot/lanes.cuh"

namespace dotopt {

// NVIDIA's instructions give a lane two rows, so slots 0 and 1 are one half and slots 2 and 3
// another.
template <class Config, class Sum = typename Config::Total, u32 kHalves = 2>
struct Accumulator {
  static constexpr u32 kLaneColumns = Config::Right::kTileExtent / 4;

  Sum halves[kHalves][2 * kLaneColumns];

  DOTOPT_INLINE Sum (&half(u32 number))[2 * kLaneColumns] { return halves[number % kHalves]; }

  DOTOPT_INLINE Sum& at(u32 slot, u32 index) {
    return half(slot / 2)[index / 2 * 4 + slot % 2 * 2 + index % 2];
  }

  // The quad's sums in the order of its rows.
  DOTOPT_INLINE Vector<Sum, kQuadRows> quad(u32 index, Lane lane) {
    const u32 turn = twist<typename Config::Left>(lane.quad);
    Sum paired[kQuadRows];
    Vector<Sum, kQuadRows> rows;
#pragma unroll
    for (u32 row = 0; row < kQuadRows; ++row) {
      paired[row] = turn & 1 ? at(row ^ 1, index) : at(row, index);
    }
#pragma unroll
    for (u32 row = 0; row < kQuadRows; ++row) {
      rows.at[row] = turn & 2 ? paired[row ^ 2] : paired[row];
    }
    return rows;
  }

  // One slot's sums in a run of sixteen columns.
  DOTOPT_INLINE Vector<Sum, 4> run(u32 slot, u32 number) {
    return {at(slot, 4 * number), at(slot, 4 * number + 1), at(slot, 4 * number + 2),
            at(slot, 4 * number + 3)};
  }
};

}  // namespace dotopt
