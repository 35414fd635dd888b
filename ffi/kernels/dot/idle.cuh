// The part of a ragged dot's result that has no tile: columns that are in no group, or the matrices
// of empty groups. Their sums are zero, and nothing of either operand is read.
#pragma once

#include "dot/results.cuh"
#include "dot/schedule.cuh"
#include "dot/seat.cuh"

namespace dotopt {

// For the consumers of all the blocks of a batch. A warp takes a line of quads at a time.
template <class Config, class Buffers>
DOTOPT_INLINE void fill_idle_results(Buffers buffers, Seat<Config> seat) {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  using Table = Groups<Config>;
  constexpr bool kAlongColumns = Config::kQuadsOfColumns;
  constexpr u32 kLength = kAlongColumns ? Right::kExtent : Left::kExtent;
  constexpr u32 kLines = kAlongColumns ? Left::kExtent : Right::kExtent;  // in a matrix
  constexpr u32 kBlocks = Config::kClusters * Config::kSplit * Config::kSharers;

  const auto empty_before = [](u32 group) { return group - Table::shares_before(group); };
  const Span used = Table::all();
  const u32 lines =
      Right::kIsRagged ? kLines - used.size() : empty_before(Config::kGroups) * kLines;
#pragma unroll 1
  for (u32 number = seat.warp * kBlocks + blockIdx.x % kBlocks; number < lines;
       number += Seat<Config>::kWarps * kBlocks) {
    u32 line = number % kLines;
    buffers.batch = Schedule<Config>::first_batch();
    if constexpr (Right::kIsRagged) {
      line += line < used.first ? 0 : used.size();
    } else {
      buffers.batch += Table::owner(number / kLines, empty_before);
    }
#pragma unroll 2
    for (u32 along = seat.lane.index * kQuadRows; along < kLength;
         along += kWarpLanes * kQuadRows) {
      const Place at = kAlongColumns ? Place{line, along} : Place{along, line};
      Results<Config>::store(buffers, at, {0, Right::kExtent},
                             Results<Config>::template compute<true>(buffers, at, {}));
    }
  }
}

}  // namespace dotopt
