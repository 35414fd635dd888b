// What the producer and the consumers agree on: the order of tiles, and the ring of stages.
#pragma once

#include "hopper/readers.cuh"
#include "ptx/warpgroup.cuh"

namespace dotopt {

// Named barriers. Each depth group has one from kFirstGroupBarrier on.
constexpr u32 kStartBarrier = 0;
constexpr u32 kConsumersBarrier = 1;
constexpr u32 kFirstGroupBarrier = 2;

template <class Config>
struct Schedule {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  static constexpr u32 kRowTiles = ceil_div(Left::kExtent, Left::kTileExtent);
  static constexpr u32 kColumnTiles = ceil_div(Right::kExtent, Right::kTileExtent);
  static constexpr u32 kSteps = ceil_div(Left::kDepth, Left::kTileDepth);
  static_assert(kSteps >= Config::kSplit, "every block of a cluster needs some depth");

  // The blocks of a cluster share a tile, and each takes a range of its depth.
  static DOTOPT_INLINE u32 rank() { return blockIdx.x % Config::kSplit; }
  static DOTOPT_INLINE u32 first_depth(u32 rank) {
    return kSteps * rank / Config::kSplit * Left::kTileDepth;
  }

  // Calls visit(first row, first column) for each of this block's tiles. Tiles that run together
  // lie in a band of columns, so that they share both operands in L2.
  template <class Visit>
  static DOTOPT_INLINE void for_each_tile(Visit visit) {
    constexpr u32 kBand = smaller(Config::kBandTiles, kColumnTiles);
    constexpr u32 kTiles = kRowTiles * kColumnTiles;
    u32 tile = blockIdx.x / Config::kSplit;
#pragma unroll 1
    do {
      const u32 first_in_band = tile / (kBand * kRowTiles) * kBand;
      const u32 within = tile % (kBand * kRowTiles);
      const u32 width =
          kColumnTiles % kBand == 0 ? kBand : smaller(kBand, kColumnTiles - first_in_band);
      visit(within / width * Left::kTileExtent,
            (first_in_band + within % width) * Right::kTileExtent);
      tile += Config::kClusters;
    } while (Config::kClusters < kTiles && tile < kTiles);
  }
};

// A position in the ring. Shared memory holds the stages, then their barriers.
template <class Config>
struct Ring {
  u32 shared;
  u32 slot = 0;
  u32 lap = 0;  // modulo two

  DOTOPT_INLINE u32 stage() const { return shared + slot * Config::kStageBytes; }
  DOTOPT_INLINE Barrier full() const { return barrier(slot); }
  DOTOPT_INLINE Barrier empty() const { return barrier(Config::kStages + slot); }
  DOTOPT_INLINE Barrier partial_sums_received() const { return barrier(2 * Config::kStages); }

  DOTOPT_INLINE void advance() {
    if (++slot == Config::kStages) {
      slot = 0;
      lap ^= 1;
    }
  }

 private:
  DOTOPT_INLINE Barrier barrier(u32 index) const {
    return {shared + Config::kBarriersOffset + index * Barrier::kBytes};
  }
};

// Where a consumer thread works. A warpgroup takes 128 rows of one slice of each stage's depth.
template <class Config>
struct Seat {
  static constexpr u32 kRowWarps = Config::Left::kTileExtent / kWarpRows;
  static constexpr u32 kWarps = kRowWarps * Config::kDepthGroups;
  static constexpr u32 kThreads = kWarps * kWarpLanes;
  static constexpr u32 kSliceDepth = Config::Left::kTileDepth / Config::kDepthGroups;

  u32 warp;
  Lane lane;

  DOTOPT_INLINE u32 thread() const { return warp * kWarpLanes + lane.index; }
  DOTOPT_INLINE u32 depth_group() const { return Config::kDepthGroups > 1 ? warp / kRowWarps : 0; }
  DOTOPT_INLINE u32 first_depth() const { return depth_group() * kSliceDepth; }
  DOTOPT_INLINE u32 first_row() const { return warp % kRowWarps * kWarpRows; }
  DOTOPT_INLINE u32 quad_row() const { return first_row() + lane.quad * kQuadRows; }
};

}  // namespace dotopt
