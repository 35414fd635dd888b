// The warpgroup that feeds the consumers. Warp 0 loads the stages, warp 1 reorders or masks the
// right operand's tile if the plan asks for that, and warps 2 and 3 stage side values.
#pragma once

#include "dot/sides.cuh"
#include "hopper/boxes.cuh"
#include "hopper/mask_tile.cuh"
#include "hopper/pipeline.cuh"
#include "hopper/reorder_tile.cuh"
#include "ptx/launch.cuh"

namespace dotopt {

constexpr u32 kSideThreads = 2 * kWarpLanes;

template <class Config>
struct Producer {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  using LeftTiles = Tiles<typename Left::Payloads>;
  using RightTiles = Tiles<typename Right::Payloads>;
  static constexpr bool kRevisesRight = Config::kReordersInTile || Left::kHasRaggedDepth;
  static constexpr u32 kStageWriters = kRevisesRight ? 2 : 1;

  // For one lane.
  template <class Buffers>
  static DOTOPT_INLINE void load_payloads(const TensorMap* const* maps, const Buffers& buffers,
                                          u32 shared) {
    StageRing<Config> ring{shared};
    const auto load_left = [&](const LeftTiles& left, StageRing<Config> at, u32 row, u32 depth) {
      at.full().arrive_expecting(LeftTiles::kLoadedBytes +
                                 (kRevisesRight ? 0 : RightTiles::kLoadedBytes));
      left.load(at.buffer(), maps, row, depth, at.full());
    };
    u32 left_loaded_until = 0;
    if constexpr (Config::kRightIsPrepared) {
      // The kernel before writes only the right operand, and began after all earlier work.
      constexpr u32 kEarly = smaller(Config::kStages, Schedule<Config>::kFewestSteps);
      const Work first = Schedule<Config>::first();
      const LeftTiles left(Schedule<Config>::of_batch(buffers, first));
#pragma unroll
      for (u32 slot = 0; slot < kEarly; ++slot) {
        load_left(left, {shared, slot}, first.row, first.begin + slot * Left::kTileDepth);
      }
      left_loaded_until = first.begin + kEarly * Left::kTileDepth;
      wait_for_previous_kernel();
    }
    Schedule<Config>::for_each([&](Work work) {
      const LeftTiles left(Schedule<Config>::of_batch(buffers, work));
      const RightTiles right(Schedule<Config>::of_batch(buffers, work));
#pragma unroll 1
      for (u32 depth = work.begin; depth < work.end; depth += Left::kTileDepth) {
        if (depth >= left_loaded_until) {
          ring.empty().wait(ring.lap ^ 1);
          load_left(left, ring, work.row, depth);
        }
        if constexpr (kRevisesRight) ring.arrived().arrive_expecting(RightTiles::kLoadedBytes);
        right.load(ring.buffer(), maps, work.column, depth * kRightDepths<Config>,
                   kRevisesRight ? ring.arrived() : ring.full());
        ring.advance();
      }
      left_loaded_until = 0;
    });
    // A block must outlive the other's arrivals at its barriers.
    for (u32 slot = 0; Config::kSharers > 1 && slot < Config::kStages; ++slot, ring.advance()) {
      ring.empty().wait(ring.lap ^ 1);
    }
  }

  static DOTOPT_INLINE void revise_right(u32 shared, Lane lane) {
    StageRing<Config> ring{shared};
    Schedule<Config>::for_each([&](Work work) {
#pragma unroll 1
      for (u32 depth = work.begin; depth < work.end; depth += Left::kTileDepth) {
        ring.arrived().wait(ring.lap);
        const u32 tile = ring.buffer() + Right::Payload0::kTileOffset;
        if constexpr (Config::kReordersInTile) {
          reorder_tile<Right, Config::Order::kRun / 4>(tile, lane);
        } else if (!work.ragged.covers(depth, Left::kTileDepth)) {
          mask_tile<Right>(tile, depth, work.ragged, lane);
        }
        fence_for_async_readers();
        __syncwarp();
        if (lane.index == 0) ring.full().arrive();
        ring.advance();
      }
    });
  }

  template <class Buffers>
  static DOTOPT_INLINE void stage_sides(const Buffers& buffers, u32 shared, u32 thread) {
    SideRing<Config> ring{shared};
    bool is_first = true;  // which the consumers fill, and kStartBarrier publishes
    Schedule<Config>::for_each([&](Work work) {
#pragma unroll 1
      for (u32 depth = work.begin; depth < work.end; depth += Config::kSideDepth) {
        if (!is_first) {
          ring.empty().wait(ring.lap ^ 1);
          fill_sides<Config, kSideThreads>(ring.buffer(), Schedule<Config>::of_batch(buffers, work),
                                           work, depth, thread);
        }
        is_first = false;
        ring.full().arrive();
        ring.advance();
      }
    });
  }
};

}  // namespace dotopt
