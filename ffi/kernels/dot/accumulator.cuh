// A lane's share of a tile's sums: its quad of rows, in two of every eight columns.
#pragma once

#include "dot/lanes.cuh"
#include "ptx/memory.cuh"
#include "ptx/warpgroup.cuh"

namespace dotopt {

// A wgmma gives a lane two rows, so slots 0 and 1 are one half and slots 2 and 3 another.
template <class Config, class Sum = typename Config::Total, u32 kHalves = 2>
struct Accumulator {
  static constexpr u32 kLaneColumns = Config::Right::kTileExtent / 4;

  Sum halves[kHalves][2 * kLaneColumns];

  DOTOPT_INLINE Sum (&half(u32 number))[2 * kLaneColumns] { return halves[number % kHalves]; }

  DOTOPT_INLINE Sum& at(u32 slot, u32 index) {
    return half(slot / 2)[index / 2 * 4 + slot % 2 * 2 + index % 2];
  }

  DOTOPT_INLINE void wait() {
    wgmma_wait<0>();
    pin(halves);
  }

  // The ptxas of CUDA 13.0 can move a rounding of the sums above the wait for them, so they are
  // made to depend on a zero that is loaded after it.
  DOTOPT_INLINE void settle(u32 zero_address) {
    wait();
    const Sum zero = __builtin_bit_cast(Sum, load_shared_volatile(zero_address));
#pragma unroll
    for (u32 i = 0; i < kHalves * 2 * kLaneColumns; ++i) halves[i % kHalves][i / kHalves] += zero;
  }

  // The column of the instruction that the lane's `index`th column is.
  static DOTOPT_INLINE u32 position(u32 index, Lane lane) {
    return index / 2 * 8 + 2 * lane.pair + index % 2;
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

  // Of each `run` of sixteen columns, two neighbouring lanes trade pairs so that each has four
  // adjacent ones.
  static DOTOPT_INLINE u32 first_of_four(u32 run, Lane lane) {
    return 16 * run + lane.pair % 2 * 8 + lane.pair / 2 * 4;
  }

  DOTOPT_INLINE Vector<Sum, 4> four_columns(u32 slot, u32 run, Lane lane) {
    const bool is_odd = lane.pair % 2;
    Vector<Sum, 4> columns;
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
      const Sum early = at(slot, 4 * run + i), late = at(slot, 4 * run + 2 + i);
      const Sum received = __shfl_xor_sync(~0u, is_odd ? early : late, 1);
      columns.at[i] = is_odd ? received : early;
      columns.at[2 + i] = is_odd ? late : received;
    }
    return columns;
  }
};

}  // namespace dotopt
