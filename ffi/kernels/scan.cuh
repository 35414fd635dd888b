// Running totals across a warp, for group sizes that are known only on the device.
#pragma once

#include "types.cuh"
#include DOTOPT_LAYER(shuffle)

namespace dotopt {

// Each lane has kEach adjacent values, and gets in their place what `combine` makes of `before`
// and all the values up to each. Returns that result for the value before the lane's first, and
// leaves that for the warp's last in `before`.
template <u32 kEach, class Combine>
DOTOPT_INLINE u32 scan(u32 (&values)[kEach], u32& before, u32 lane, Combine combine) {
#pragma unroll
  for (u32 i = 1; i < kEach; ++i) values[i] = combine(values[i - 1], values[i]);
  u32 total = values[kEach - 1];
#pragma unroll
  for (u32 distance = 1; distance < kWarpLanes; distance *= 2) {
    const u32 earlier = from_lane(total, lane - distance);
    if (lane >= distance) total = combine(earlier, total);
  }
  total = combine(before, total);
  const u32 previous = from_lane(total, lane - 1);
  const u32 start = lane > 0 ? previous : before;
#pragma unroll
  for (u32 i = 0; i < kEach; ++i) values[i] = combine(start, values[i]);
  before = from_lane(total, kWarpLanes - 1);
  return start;
}

}  // namespace dotopt
