// From a lane's sums to the result, directly or by way of partial sums that are added up.
#pragma once

#include "dot/accumulator.cuh"
#include "dot/results.cuh"
#include "dot/schedule.cuh"
#include "dot/seat.cuh"
#include DOTOPT_LAYER(sums)

namespace dotopt {

// A lane's sums, as the fours that are stored together.
template <class Config>
struct LaneQuads {
  using Order = SumOrder<Config>;
  static constexpr u32 kCount = Accumulator<Config>::kLaneColumns;

  // The row that `place` counts from, within the tile.
  static DOTOPT_INLINE u32 first_row(Seat<Config> seat) {
    return seat.first_row() + Order::first_quad(seat.lane) * kQuadRows;
  }

  static DOTOPT_INLINE Place place(u32 i, Lane lane, Place corner) {
    if constexpr (!Config::kQuadsOfColumns) {
      return {corner.row + Order::later_quads(i) * kQuadRows,
              corner.column + tile_column<typename Config::Right>(Order::column(i, lane))};
    }
    return {corner.row + (i % kQuadRows ^ twist<typename Config::Left>(lane.quad)),
            corner.column + Order::first_of_four(i / kQuadRows, lane)};
  }

  static DOTOPT_INLINE auto of(Accumulator<Config>& sums, u32 i, Lane lane) {
    return Config::kQuadsOfColumns
               ? Order::four_columns(sums.run(i % kQuadRows, i / kQuadRows), lane)
               : sums.quad(i, lane);
  }
};

// A load is not moved above a store, so results are computed in batches, and then stored.
template <class Config, class Buffers>
DOTOPT_INLINE void store_results(Accumulator<Config>& sums, const Buffers& buffers,
                                 Seat<Config> seat, Work work) {
  using Quads = LaneQuads<Config>;
  using Output = Results<Config>;
  constexpr u32 kBatch = Config::kEpilogueBatch;
  const Place corner{work.row + Quads::first_row(seat), work.column};
  const auto place = [&](u32 i) { return Quads::place(i, seat.lane, corner); };
  typename Output::Words results[Quads::kCount];
#pragma unroll
  for (u32 first = 0; first < Quads::kCount; first += kBatch) {
    if (Config::Right::kIsRagged && corner.column + 4 * first >= work.ragged.end) break;
    const u32 end = smaller(first + kBatch, Quads::kCount);
#pragma unroll
    for (u32 i = first; i < end; ++i)
      results[i] = Output::compute(buffers, place(i), Quads::of(sums, i, seat.lane));
#pragma unroll
    for (u32 i = first; i < end; ++i) Output::store(buffers, place(i), work.ragged, results[i]);
  }
}

// The sums of a tile's depth groups in kBlocks blocks, which meet in shared memory. An item is four
// sums that are stored together. Each block adds up an equal range of items.
template <class Config, u32 kBlocks>
struct PartialSums {
  using Right = typename Config::Right;
  using Total = typename Config::Total;
  using Quad = Vector<Total, kQuadRows>;
  using Words = Vector<u32, kQuadRows>;
  static constexpr u32 kParts = kBlocks * Config::kDepthGroups;
  static constexpr u32 kQuads = Config::Left::kTileExtent / kQuadRows;
  static constexpr u32 kColumns = smaller(Right::kTileExtent, Right::kExtent);
  static constexpr u32 kItems = kColumns * kQuads;
  static constexpr u32 kItemsPerBlock = ceil_div(kItems, kBlocks);
  static_assert((kBlocks - 1) * kItemsPerBlock < kItems, "every block owns some items");

  static DOTOPT_INLINE u32 owned_items(u32 rank) {
    return smaller(kItemsPerBlock, kItems - rank * kItemsPerBlock);
  }

  static DOTOPT_INLINE u32 address(u32 shared, u32 part, u32 item) {
    return shared + Config::kPartialSumsOffset + (part * kItemsPerBlock + item) * sizeof(Quad);
  }

  // Calls `send(item, words)` for each of the lane's own.
  template <class Send>
  static DOTOPT_INLINE void for_each(Accumulator<Config>& sums, Seat<Config> seat, Send send) {
    using Quads = LaneQuads<Config>;
#pragma unroll
    for (u32 i = 0; i < Quads::kCount; ++i) {
      const Place at = Quads::place(i, seat.lane, {Quads::first_row(seat), 0});
      const Quad quad = Quads::of(sums, i, seat.lane);
      if (kColumns < Right::kTileExtent && at.column >= kColumns) continue;
      const u32 line = at.column + (Config::kQuadsOfColumns ? at.row % kQuadRows : 0);
      send(line * kQuads + scatter(at.row / kQuadRows, line), __builtin_bit_cast(Words, quad));
    }
  }

  // Calls `finish(item, sum)` for the thread's share of the block's items.
  template <class Finish>
  static DOTOPT_INLINE void add_up(u32 shared, Seat<Config> seat, u32 rank, Finish finish) {
#pragma unroll 4
    for (u32 first = 0; first < kItemsPerBlock; first += Seat<Config>::kThreads) {
      const u32 owned = first + seat.thread();
      if (owned >= owned_items(rank)) break;
      const Quad sum = sum_of<kParts>([&](u32 part) {
        Words words;
        load_shared<4>(words.at, address(shared, part, owned));
        return words;
      });
      finish(rank * kItemsPerBlock + owned, sum);
    }
  }

  // The parts are added in a fixed order, so the result never varies.
  template <u32 kCount, class Load>
  static DOTOPT_INLINE Quad sum_of(Load load) {
    Quad sum = {};
#pragma unroll
    for (u32 part = 0; part < kCount; ++part) {
      const Words words = load(part);
#pragma unroll
      for (u32 i = 0; i < kQuadRows; ++i) sum.at[i] += __builtin_bit_cast(Total, words.at[i]);
    }
    return sum;
  }

  template <class Buffers>
  static DOTOPT_INLINE void store_result(const Buffers& buffers, Work work, u32 item, Quad sum) {
    const u32 line = item / kQuads, slot = Config::kQuadsOfColumns ? line % kQuadRows : 0;
    const Place at{work.row + scatter(item % kQuads, line) * kQuadRows + slot,
                   work.column + line - slot};
    Results<Config>::store(buffers, at, work.ragged, Results<Config>::compute(buffers, at, sum));
  }

 private:
  // Its own inverse.
  static DOTOPT_INLINE u32 scatter(u32 quad, u32 line) {
    return quad ^ (line & SumOrder<Config>::kScatteringBits);
  }
};

}  // namespace dotopt
