// From sums to the result: add up the partial sums of a split, run the epilogue, store.
#pragma once

#include "dot/accumulator.cuh"
#include "dot/results.cuh"
#include "hopper/right_operand.cuh"

namespace dotopt {

template <class Config>
class Epilogue {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  using Total = typename Config::Total;
  using Quad = Vector<Total, kQuadRows>;
  using Output = Results<Config>;
  static constexpr u32 kLaneColumns = Accumulator<Config>::kLaneColumns;

  // An item is a quad in one column. Each block of a cluster finishes an equal range of items.
  static constexpr u32 kParts = Config::kSplit * Config::kDepthGroups;
  static constexpr u32 kQuads = Left::kTileExtent / kQuadRows;
  static constexpr u32 kColumns = smaller(Right::kTileExtent, Right::kExtent);
  static constexpr u32 kItems = kColumns * kQuads;
  static constexpr u32 kItemsPerBlock = ceil_div(kItems, Config::kSplit);
  static_assert((Config::kSplit - 1) * kItemsPerBlock < kItems, "every block owns some items");
  static_assert(!Config::kQuadsOfColumns || kParts == 1, "partial sums travel as quads of rows");
  static_assert(!Config::kTakesSeveralTiles ||
                    (Config::kSplit == 1 && !Config::kPartialSumsReuseRing),
                "the next tile's loads would overwrite partial sums");

 public:
  static DOTOPT_INLINE void init(Control<Config> control) {
    store_shared(control.zero(), 0u);
    if constexpr (Config::kSplit > 1) {
      control.partial_sums_received().init(1);
      control.partial_sums_received().arrive_expecting(kParts * owned_items() * sizeof(Quad));
    }
  }

  template <class Buffers>
  static DOTOPT_INLINE void run(Accumulator<Config>& sums, const Buffers& buffers, u32 shared,
                                Seat<Config> seat, Work work) {
    if constexpr (kParts == 1) {
      finish_alone(sums, buffers, seat.lane, {work.row + seat.quad_row(), work.column},
                   work.ragged);
    } else {
      exchange(sums, shared, seat);
      add_and_store(buffers, shared, seat, work);
    }
  }

 private:
  static DOTOPT_INLINE u32 column_of(u32 index, Lane lane) {
    return RightOperand<Config>::column(Accumulator<Config>::position(index, lane));
  }

  static DOTOPT_INLINE u32 owned_items() {
    return smaller(kItemsPerBlock, kItems - Schedule<Config>::rank() * kItemsPerBlock);
  }

  // Spreads the four columns that neighbouring lanes write over the banks. Its own inverse.
  static DOTOPT_INLINE u32 scatter(u32 quad, u32 column) { return quad ^ (column & 6); }

  static DOTOPT_INLINE u32 address(u32 shared, u32 part, u32 item) {
    return shared + Config::kPartialSumsOffset + (part * kItemsPerBlock + item) * sizeof(Quad);
  }

  static DOTOPT_INLINE void sync_consumers() {
    named_barrier_sync(kConsumersBarrier, Seat<Config>::kThreads);
  }

  // Pushing to the owner takes one trip across the cluster; pulling would take two and a barrier.
  static DOTOPT_INLINE void exchange(Accumulator<Config>& sums, u32 shared, Seat<Config> seat) {
    const Barrier received = Control<Config>{shared}.partial_sums_received();
    if constexpr (Config::kSplit > 1) {
      if constexpr (Config::kPartialSumsReuseRing) cluster_arrive();
      cluster_wait();
    } else if constexpr (Config::kPartialSumsReuseRing || Config::kTakesSeveralTiles) {
      sync_consumers();  // nobody still reads what was there
    }
    const u32 part = Schedule<Config>::rank() * Config::kDepthGroups + seat.depth_group();
#pragma unroll
    for (u32 index = 0; index < kLaneColumns; ++index) {
      const u32 column = column_of(index, seat.lane);
      if (kColumns < Right::kTileExtent && column >= kColumns) continue;
      const Quad quad = sums.quad(index, seat.lane);
      const auto words = __builtin_bit_cast(Vector<u32, kQuadRows>, quad);
      const u32 item = column * kQuads + scatter(seat.quad_row() / kQuadRows, column);
      if constexpr (Config::kSplit > 1) {
        push_to_block(item / kItemsPerBlock, address(shared, part, item % kItemsPerBlock), words.at,
                      received);
      } else {
        store_shared(address(shared, part, item), words.at);
      }
    }
    if constexpr (Config::kSplit > 1) {
      received.wait_for_cluster(0);
    } else {
      sync_consumers();
    }
  }

  // The parts are added in a fixed order, so the result never varies.
  template <class Buffers>
  static DOTOPT_INLINE void add_and_store(const Buffers& buffers, u32 shared, Seat<Config> seat,
                                          Work work) {
#pragma unroll 4
    for (u32 first = 0; first < kItemsPerBlock; first += Seat<Config>::kThreads) {
      const u32 owned = first + seat.thread();
      if (owned >= owned_items()) break;
      Quad sum = {};
#pragma unroll
      for (u32 part = 0; part < kParts; ++part) {
        u32 words[kQuadRows];
        load_shared<4>(words, address(shared, part, owned));
#pragma unroll
        for (u32 i = 0; i < kQuadRows; ++i) sum.at[i] += __builtin_bit_cast(Total, words[i]);
      }
      const u32 item = Schedule<Config>::rank() * kItemsPerBlock + owned;
      const u32 item_column = item / kQuads;
      const Place at{work.row + scatter(item % kQuads, item_column) * kQuadRows,
                     work.column + item_column};
      Output::store(buffers, at, work.ragged, Output::compute(buffers, at, sum));
    }
  }

  // A load is not moved above a store, so results are computed in batches, and then stored.
  template <class Buffers>
  static DOTOPT_INLINE void finish_alone(Accumulator<Config>& sums, const Buffers& buffers,
                                         Lane lane, Place corner, Span columns) {
    const auto place = [&](u32 i) -> Place {
      if constexpr (!Config::kQuadsOfColumns) {
        return {corner.row, corner.column + column_of(i, lane)};
      }
      return {corner.row + (i % kQuadRows ^ twist<Left>(lane.quad)),
              corner.column + Accumulator<Config>::first_of_four(i / kQuadRows, lane)};
    };
    const auto quad = [&](u32 i) {
      return Config::kQuadsOfColumns ? sums.four_columns(i % kQuadRows, i / kQuadRows, lane)
                                     : sums.quad(i, lane);
    };
    constexpr u32 kBatch = Config::kEpilogueBatch;
    typename Output::Words results[kLaneColumns];
#pragma unroll
    for (u32 first = 0; first < kLaneColumns; first += kBatch) {
      if (Right::kIsRagged && corner.column + 4 * first >= columns.end) break;
      const u32 end = smaller(first + kBatch, kLaneColumns);
#pragma unroll
      for (u32 i = first; i < end; ++i) results[i] = Output::compute(buffers, place(i), quad(i));
#pragma unroll
      for (u32 i = first; i < end; ++i) Output::store(buffers, place(i), columns, results[i]);
    }
  }
};

}  // namespace dotopt
