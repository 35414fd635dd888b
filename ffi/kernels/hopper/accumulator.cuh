// A lane's share of a tile's sums: its quad of rows, in two of every eight columns.
#pragma once

#include "hopper/readers.cuh"
#include "ptx/warpgroup.cuh"

namespace dotopt {

template <class Config>
struct Accumulator {
  static constexpr u32 kLaneColumns = Config::Right::kTileExtent / 4;

  // A wgmma gives a lane two rows, so slots 0 and 1 belong to one and slots 2 and 3 to another.
  float halves[2][2 * kLaneColumns];

  DOTOPT_INLINE float& at(u32 slot, u32 index) {
    return halves[slot / 2][index / 2 * 4 + slot % 2 * 2 + index % 2];
  }

  // Waits for every wgmma. The ptxas of CUDA 13.0 can move a read of the sums above that wait,
  // so they are made to depend on a zero that is loaded after it.
  DOTOPT_INLINE void settle(u32 zero_address) {
    wgmma_wait<0>();
    pin(halves);
    const float zero = load_shared_volatile(zero_address);
#pragma unroll
    for (u32 i = 0; i < 2 * kLaneColumns; ++i) {
      halves[0][i] += zero;
      halves[1][i] += zero;
    }
  }

  // The column of the instruction that the lane's `index`th column is.
  static DOTOPT_INLINE u32 position(u32 index, Lane lane) {
    return index / 2 * 8 + 2 * lane.pair + index % 2;
  }

  // The quad's sums in the order of its rows.
  DOTOPT_INLINE Vector<float, kQuadRows> quad(u32 index, Lane lane) {
    const u32 turn = twist<typename Config::Left>(lane.quad);
    float paired[kQuadRows];
    Vector<float, kQuadRows> rows;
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
};

}  // namespace dotopt
