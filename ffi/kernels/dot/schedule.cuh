// Which block computes what. All of its warps walk the same list of work.
#pragma once

#include "dot/groups.cuh"
#include DOTOPT_LAYER(shuffle)

namespace dotopt {

struct Work {
  u32 tile;
  u32 batch;        // with the group as its lowest digit
  u32 row, column;  // the tile's corner
  u32 begin, end;   // the range of depth, in whole stages
  Span ragged;      // the group's own part of the tile's columns or depth
};

// The blocks of a cluster either split one tile's depth, or take tiles side by side that share
// their left operand. Only on Hopper does the hardware know of clusters.
//
// In a ragged dot each group has its own run of columns or of depth. A share of work is a column of
// tiles in the first case and a whole matrix in the second, and an empty group has none. Each batch
// has kClusters of its own.
template <class Config>
class Schedule {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  static constexpr bool kIsRagged = Config::kGroups > 0;
  static constexpr u32 kRowTiles = ceil_div(Left::kExtent, Left::kTileExtent);
  static constexpr u32 kClusterColumns = Right::kTileExtent * Config::kSharers;
  static constexpr u32 kColumnTiles = ceil_div(Right::kExtent, kClusterColumns);
  static constexpr u32 kBatchTiles = kRowTiles * kColumnTiles;
  static constexpr u32 kShareTiles = Right::kIsRagged ? kRowTiles : kBatchTiles;
  static constexpr u32 kSteps = ceil_div(Left::kDepth, Left::kTileDepth);
  // Tiles that run together lie in a band of columns, so that they share both operands in L2.
  static constexpr u32 kBand = smaller(8 / Config::kSharers, kColumnTiles);
  static_assert(!Left::kHasRaggedDepth || Config::kSplit == 1, "a group may have only one step");
  static_assert(Config::kFirstBlock == 0 || (Config::kSplit * Config::kSharers == 1 && !kIsRagged),
                "siblings have plain blocks");

 public:
  static constexpr u32 kFewestSteps = Left::kHasRaggedDepth ? 1 : kSteps / Config::kSplit;
  static_assert(kFewestSteps > 0, "every block of a cluster needs some depth");

  // For one warp, before anything else is asked.
  template <class Buffers>
  static DOTOPT_INLINE void find_groups(Buffers buffers, u32 lane) {
    buffers.batch = first_batch();
    Groups<Config>::fill(buffers, lane, [](u32 size) {
      return Right::kIsRagged ? ceil_div(size, kClusterColumns) : smaller(size, 1u);
    });
  }

  static DOTOPT_INLINE u32 rank() { return blockIdx.x % Config::kSplit; }
  static DOTOPT_INLINE u32 first_batch() { return cluster() / Config::kClusters * Config::kGroups; }
  static DOTOPT_INLINE bool has_work() { return !kIsRagged || first_tile() < tiles(); }
  static DOTOPT_INLINE Work first() { return work(first_tile()); }

  static DOTOPT_INLINE Work work(u32 number) {
    if constexpr (kIsRagged) return of_group(number);
    const u32 batch = Config::kBatches > 1 ? number / kBatchTiles : 0;
    return in_matrix(number, batch, number - batch * kBatchTiles, kColumnTiles);
  }

  // The same, worked out anew, so that it takes no registers through the main loop.
  static DOTOPT_INLINE Work again(Work known) {
    pin(known.tile);
    return work(known.tile);
  }

  template <class Buffers>
  static DOTOPT_INLINE Buffers of_batch(Buffers buffers, Work work) {
    buffers.batch = work.batch;
    return buffers;
  }

  template <class Visit>
  static DOTOPT_INLINE void for_each(Visit visit) {
    u32 tile = first_tile();
#pragma unroll 1
    do {
      visit(work(tile));
      tile += Config::kClusters;
    } while (Config::kTakesSeveralTiles && tile < tiles());
  }

 private:
  static DOTOPT_INLINE u32 cluster() {
    return (blockIdx.x - Config::kFirstBlock) / (Config::kSplit * Config::kSharers);
  }
  static DOTOPT_INLINE u32 first_tile() {
    return kIsRagged ? cluster() % Config::kClusters : cluster();
  }

  static DOTOPT_INLINE u32 tiles() {
    if constexpr (kIsRagged) return Groups<Config>::shares() * kShareTiles;
    return Config::kBatches * kBatchTiles;
  }

  static DOTOPT_INLINE Work in_matrix(u32 number, u32 batch, u32 tile, u32 column_tiles) {
    const u32 first_in_band = kBand == kColumnTiles ? 0 : tile / (kBand * kRowTiles) * kBand;
    const u32 within = tile - first_in_band * kRowTiles;
    const bool is_narrow = column_tiles % kBand != 0 && first_in_band + kBand > column_tiles;
    const u32 width = is_narrow ? column_tiles % kBand : kBand;
    // A group's last column of tiles is its cheapest, and must not always go to the same blocks.
    const u32 turn = Right::kIsRagged ? within / width : 0;
    const u32 column_tile = (first_in_band + (within + turn) % width) * Config::kSharers +
                            blockIdx.x % Config::kSharers;
    return {number,
            batch,
            within / width * Left::kTileExtent,
            column_tile * Right::kTileExtent,
            kSteps * rank() / Config::kSplit * Left::kTileDepth,
            kSteps * (rank() + 1) / Config::kSplit * Left::kTileDepth};
  }

  static DOTOPT_INLINE Work of_group(u32 number) {
    using Table = Groups<Config>;
    const u32 group =
        Table::owner(number / kShareTiles, [](u32 each) { return Table::shares_before(each); });
    const Span span = Table::span(group);
    Work work =
        in_matrix(number, first_batch() + group, number - Table::shares_before(group) * kShareTiles,
                  Right::kIsRagged ? ceil_div(span.size(), kClusterColumns) : kColumnTiles);
    if constexpr (Right::kIsRagged) {
      const u32 first = smaller(span.first + work.column, span.end);
      work.ragged = {first, smaller(first + Right::kTileExtent, span.end)};
      // TMA is slow past the end of an array, so the last tiles start early instead.
      work.column = smaller(first, Right::kExtent - smaller(Right::kTileExtent, Right::kExtent));
    } else {
      work.ragged = span;
      work.begin = span.first / Config::kDepthAlignment * Config::kDepthAlignment;
      work.end = work.begin + ceil_div(span.end - work.begin, Left::kTileDepth) * Left::kTileDepth;
    }
    return work;
  }
};

}  // namespace dotopt
