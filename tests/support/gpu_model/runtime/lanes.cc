// Shuffles, votes and the election of a lane.
#include "runtime/meeting.h"

using namespace model;

u32 model::own_lane() { return running->lane; }

u64 model::exchange(const char* instruction, Lanes mask, u64 value, u32 lane) {
  count_step();
  struct {
    u64 given, taken;
    u32 source;
  } own{value, 0, lane % launch->lanes};
  if (!(mask >> own.source & 1)) fail("shuffles from lane %u, outside its mask", own.source);
  meet(instruction, mask, own, [&](auto of) {
    for_lanes(mask, [&](u32 each) { of(each).taken = of(of(each).source).given; });
  });
  return own.taken;
}

u64 model::shuffle(u32 mask, u64 value, u32 lane) {
  return exchange("shfl.sync", mask, value, lane);
}

u32 __ballot_sync(u32 mask, bool condition) {
  count_step();
  u32 own = condition;
  meet("vote.sync", mask, own, [&](auto of) {
    u32 votes = 0;
    for_lanes(mask, [&](u32 lane) { votes |= of(lane) << lane; });
    for_lanes(mask, [&](u32 lane) { of(lane) = votes; });
  });
  return own;
}

void __syncwarp(u32 mask) {
  count_step();
  meet("bar.warp.sync", mask, mask, [](auto) { own_warp().tick(); }, Exited::kAreExcused);
}

// The ISA promises the same lane every time, but not which.
bool dotopt::elect_one_lane() {
  meet_alike("elect.sync", 0, [] {});
  return running->lane == launch->seed * 13 % kWarpLanes;
}
