// Which block computes what. The producer and the consumers walk the same list of work.
#pragma once

#include "types.cuh"

namespace dotopt {

struct Work {
  enum class Kind { kNone, kAlone, kHelping, kHelped };
  Kind kind;
  u32 row, column;  // the tile's corner
  u32 begin, end;   // the range of depth
  u32 handover;     // which slot carries the helper's sums, if there is a helper
};

// Blocks take tiles in waves. The blocks that the last wave would leave idle become helpers: each
// does the last kHelpedSteps of a few of that wave's tiles. Helpers have the lowest indices and
// never wait, so this cannot deadlock when fewer blocks are resident than were launched.
//
// With a split, the blocks of a cluster share one tile, and each takes a range of its depth.
template <class Config>
class Schedule {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  static constexpr u32 kRowTiles = ceil_div(Left::kExtent, Left::kTileExtent);
  static constexpr u32 kColumnTiles = ceil_div(Right::kExtent, Right::kTileExtent);
  static constexpr u32 kTiles = kRowTiles * kColumnTiles;
  static constexpr u32 kSteps = ceil_div(Left::kDepth, Left::kTileDepth);
  static constexpr u32 kClusters = Config::kClusters, kHelpedSteps = Config::kHelpedSteps;
  static constexpr u32 kFullWaves = kTiles / kClusters, kLastWave = kTiles % kClusters;
  static_assert(kSteps >= Config::kSplit && kSteps > kHelpedSteps, "every block needs some depth");
  static_assert(kHelpedSteps == 0 || Config::kSplit == 1, "a tile is either split or helped");

 public:
  static constexpr u32 kFewestSteps =
      kHelpedSteps ? smaller(kHelpedSteps, kSteps - kHelpedSteps) : kSteps / Config::kSplit;

  static DOTOPT_INLINE u32 rank() { return blockIdx.x % Config::kSplit; }

  static DOTOPT_INLINE Work work(u32 turn) {
    const u32 cluster = blockIdx.x / Config::kSplit;
    if (kHelpedSteps == 0 || turn < kFullWaves) {
      const u32 tile = cluster + turn * kClusters;
      return make(tile < kTiles ? Work::Kind::kAlone : Work::Kind::kNone, tile,
                  kSteps * rank() / Config::kSplit, kSteps * (rank() + 1) / Config::kSplit);
    }
    constexpr u32 kSpare = kClusters - kLastWave, kSeam = kSteps - kHelpedSteps;
    constexpr u32 kFirstTile = kFullWaves * kClusters;
    if (cluster >= kSpare) {
      return make(turn == kFullWaves ? Work::Kind::kHelped : Work::Kind::kNone,
                  kFirstTile + cluster - kSpare, 0, kSeam);
    }
    const u32 tile = kFirstTile + cluster + (turn - kFullWaves) * kSpare;
    return make(tile < kTiles ? Work::Kind::kHelping : Work::Kind::kNone, tile, kSeam, kSteps);
  }

  // Every block has some work.
  template <class Visit>
  static DOTOPT_INLINE void for_each(Visit visit) {
    Work next = work(0);
    u32 turn = 0;
#pragma unroll 1
    do {
      visit(next);
      next = work(++turn);
    } while (kClusters != kTiles && next.kind != Work::Kind::kNone);
  }

 private:
  // Tiles that run together lie in a band of columns, so that they share both operands in L2.
  static DOTOPT_INLINE Work make(Work::Kind kind, u32 tile, u32 first_step, u32 end_step) {
    constexpr u32 kBand = smaller(8u, kColumnTiles);
    const u32 first_in_band = kBand == kColumnTiles ? 0 : tile / (kBand * kRowTiles) * kBand;
    const u32 within = tile - first_in_band * kRowTiles;
    const bool is_narrow = kColumnTiles % kBand != 0 && first_in_band + kBand > kColumnTiles;
    const u32 width = is_narrow ? kColumnTiles % kBand : kBand;
    return {kind,
            within / width * Left::kTileExtent,
            (first_in_band + within % width) * Right::kTileExtent,
            first_step * Left::kTileDepth,
            end_step * Left::kTileDepth,
            tile - kFullWaves * kClusters};
  }
};

}  // namespace dotopt
