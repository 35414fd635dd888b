// The warpgroup that fills the ring: payloads by TMA, side values by plain loads.
//
// Each warp owns every fourth slot. So the latency of side loads overlaps across warps, and a warp
// sees every phase of its own barriers, which a wait on parity needs.
#pragma once

#include "hopper/pipeline.cuh"
#include "hopper/sides.cuh"

namespace dotopt {

template <class Config>
struct Producer {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  static constexpr bool kHasSides = Left::kSideCount + Right::kSideCount > 0;

  static DOTOPT_INLINE void init_barriers(u32 shared, u32 warp) {
#pragma unroll
    for (u32 first = 0; first < Config::kStages; first += kWarpgroupWarps) {
      const Ring<Config> ring{shared, first + warp};
      if (ring.slot < Config::kStages) {
        ring.full().init(kHasSides ? 2 : 1);
        ring.empty().init(Seat<Config>::kWarps);
      }
    }
  }

  template <class Buffers>
  static DOTOPT_INLINE void run(const TensorMap& left, const TensorMap& right,
                                const Buffers& buffers, u32 shared, u32 warp, u32 lane) {
    Ring<Config> ring{shared};
    const u32 rank = Schedule<Config>::rank();
    Schedule<Config>::for_each_tile([&](u32 row, u32 column) {
      const u32 end = Schedule<Config>::first_depth(rank + 1);
#pragma unroll 1
      for (u32 depth = Schedule<Config>::first_depth(rank); depth < end;
           depth += Left::kTileDepth, ring.advance()) {
        if (ring.slot % kWarpgroupWarps != warp) continue;
        ring.empty().wait(ring.lap ^ 1);
        if (elect_one_lane()) {
          ring.full().arrive_expecting(Tile<Left>::kBytes + Tile<Right>::kBytes);
          Tile<Left>::load(ring.stage() + Left::kTileOffset, left, row, depth, ring.full());
          Tile<Right>::load(ring.stage() + Right::kTileOffset, right, column, depth, ring.full());
        }
        __syncwarp();
        if constexpr (kHasSides) {
          Sides<Left>::fill(ring.stage() + Left::kSidesOffset, buffers, row, depth, lane);
          Sides<Right>::fill(ring.stage() + Right::kSidesOffset, buffers, column, depth, lane);
          __syncwarp();
          if (lane == 0) ring.full().arrive();
        }
      }
    });
  }
};

}  // namespace dotopt
