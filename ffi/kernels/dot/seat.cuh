// Where a thread that multiplies works.
#pragma once

#include "dot/lanes.cuh"

namespace dotopt {

// The depth counts the left operand's values. The right one has so many for each of those.
template <class Config>
constexpr u32 kRightDepths = Config::Left::kStretch * Config::Right::kTerms;

// A warp takes kWarpRows of one slice of each stage's depth. The warps of a slice are a depth
// group.
template <class Config>
struct Seat {
  static constexpr u32 kRowWarps = Config::Left::kTileExtent / kWarpRows;
  static constexpr u32 kWarps = kRowWarps * Config::kDepthGroups;
  static constexpr u32 kThreads = kWarps * kWarpLanes;

  u32 warp;
  Lane lane;

  DOTOPT_INLINE u32 thread() const { return warp * kWarpLanes + lane.index; }
  DOTOPT_INLINE u32 depth_group() const { return Config::kDepthGroups > 1 ? warp / kRowWarps : 0; }
  DOTOPT_INLINE u32 first_depth() const { return depth_group() * Config::Left::kSliceDepth; }
  DOTOPT_INLINE u32 first_row() const { return warp % kRowWarps * kWarpRows; }
  DOTOPT_INLINE u32 quad_row() const { return first_row() + lane.quad * kQuadRows; }
};

}  // namespace dotopt
