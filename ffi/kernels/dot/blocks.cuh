// With a term for each block of depth, a block has sums of its own, which go into the total.
#pragma once

#include "dot/accumulator.cuh"
#include "dot/prologue.cuh"

namespace dotopt {

template <class Config>
class BlockTerms {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  using ColumnSides = Sides<typename Right::RowSides>;
  using Order = SumOrder<Config>;

 public:
  DOTOPT_INLINE explicit BlockTerms(Seat<Config> seat)
      : seat_(seat),
        columns_offset_(Right::RowSides::kOffset +
                        seat.first_row() / kWarpgroupRows % Right::RowSides::kCopies *
                            ColumnSides::kCopyBytes +
                        ColumnSides::distance(seat.first_depth(),
                                              Order::side_place(Order::column(0, seat.lane)))) {}

  // For the block at `first` of the slice. Its sums are not read until `await` has returned.
  template <u32 kHalves, class Buffers, class Await>
  DOTOPT_INLINE void add(Accumulator<Config>& total,
                         Accumulator<Config, typename Config::Sum, kHalves>& block,
                         const SideValues<Left>& sides, const Buffers& buffers, Work work,
                         Slice slice, u32 first, u32 first_half, Await await) const {
    const u32 depth = slice.start + first;
    // A term that is a multiple of its sum is zero past the end as it stands.
    const bool inside =
        !Config::kBlockTermRounds || Left::kDepth % Left::kTileDepth == 0 || depth < Left::kDepth;
    constexpr u32 kTogether = Order::kTogether, kLaneColumns = Accumulator<Config>::kLaneColumns;
    const u32 columns =
        slice.side_buffer + columns_offset_ + ColumnSides::distance(slice.side_depth + first, 0);
    constexpr u32 kLoads = kLaneColumns / kTogether;
    u32 of_columns[kLoads][larger(Right::RowSides::kWords, 1u)][kTogether];
    const auto load = [&](u32 i) {
      if (i < kLoads)
        ColumnSides::load(of_columns[i], columns + ColumnSides::distance(0, 4 * kTogether * i));
    };
    load(0);
    await();
#pragma unroll
    for (u32 index = 0; index < kLaneColumns; ++index) {
      if (index % kTogether == 0) load(index / kTogether + 1);
      const u32 column =
          smaller(work.column + Order::column(index, seat_.lane), Right::kExtent - 1);
#pragma unroll
      for (u32 slot = 2 * first_half; slot < 2 * (first_half + kHalves); ++slot) {
        const u32 row = row_inside<Left::kExtent>(work.row + seat_.quad_row(),
                                                  slot ^ twist<Left>(seat_.lane.quad));
        const float sum = Config::add_block(buffers, row, column, smaller(depth, Left::kDepth - 1),
                                            total.at(slot, index), block.at(slot, index), sides,
                                            slot, of_columns[index / kTogether], index % kTogether);
        if (inside) total.at(slot, index) = sum;
      }
    }
    pin(total.halves);  // or the compiler puts this off, and runs out of registers for the blocks
  }

 private:
  const Seat<Config> seat_;
  const u32 columns_offset_;
};

}  // namespace dotopt
