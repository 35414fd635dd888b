// The warpgroup that feeds the consumers: one warp issues TMA, the other three stage side values.
#pragma once

#include "hopper/pipeline.cuh"
#include "hopper/sides.cuh"
#include "ptx/launch.cuh"

namespace dotopt {

template <class Config>
struct Producer {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  static constexpr u32 kSideWarps = kWarpgroupWarps - 1;

  // For one lane.
  static DOTOPT_INLINE void load_payloads(const TensorMap& left, const TensorMap& right,
                                          u32 shared) {
    // The first lap's left tiles go out at once, since the right operand may not be written yet.
    constexpr u32 kEarly = smaller(Config::kStages, Schedule<Config>::kSteps / Config::kSplit);
    StageRing<Config> ring{shared};
    const auto load_left = [&](StageRing<Config> at, u32 row, u32 depth) {
      at.full().arrive_expecting(Tile<Left>::kBytes + Tile<Right>::kBytes);
      Tile<Left>::load(at.buffer() + Left::kTileOffset, left, row, depth, at.full());
    };
    const u32 begin = Schedule<Config>::begin();
    u32 loaded_until = begin;
    if constexpr (Config::kReordersDepth) {
      const u32 row = Schedule<Config>::corner(Schedule<Config>::first_tile()).row;
#pragma unroll
      for (u32 slot = 0; slot < kEarly; ++slot, loaded_until += Left::kTileDepth) {
        load_left({shared, slot}, row, loaded_until);
      }
      wait_for_previous_kernel();
    }
    Schedule<Config>::for_each_tile([&](Corner tile) {
#pragma unroll 1
      for (u32 depth = begin; depth < Schedule<Config>::end(); depth += Left::kTileDepth) {
        if (depth >= loaded_until) {
          ring.empty().wait(ring.lap ^ 1);
          load_left(ring, tile.row, depth);
        }
        Tile<Right>::load(ring.buffer() + Right::kTileOffset, right, tile.column, depth,
                          ring.full());
        ring.advance();
      }
      loaded_until = begin;
    });
  }

  template <class Buffers>
  static DOTOPT_INLINE void stage_sides(const Buffers& buffers, u32 shared, u32 thread) {
    constexpr u32 kThreads = kSideWarps * kWarpLanes;
    SideRing<Config> ring{shared};
    Schedule<Config>::for_each_tile([&](Corner tile) {
#pragma unroll 1
      for (u32 depth = Schedule<Config>::begin(); depth < Schedule<Config>::end();
           depth += Config::kSideDepth) {
        ring.empty().wait(ring.lap ^ 1);
        Sides<Left>::template fill<kThreads>(ring.buffer(), buffers, tile.row, depth, thread);
        Sides<Right>::template fill<kThreads>(ring.buffer(), buffers, tile.column, depth, thread);
        ring.full().arrive();
        ring.advance();
      }
    });
  }
};

}  // namespace dotopt
