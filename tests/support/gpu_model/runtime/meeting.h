// Instructions that the lanes of a warp execute together.
#pragma once

#include "runtime/machine.h"

namespace model {

enum class Exited { kAreMissing, kAreExcused };

template <class Visit>
void for_lanes(Lanes lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(u32(__builtin_ctzll(lanes)));
}

// The last lane of `mask` to come calls `perform` with a function from a lane to its operands.
template <class Operands, class Perform>
void meet(const char* instruction, Lanes mask, Operands& operands, Perform perform,
          Exited exited = Exited::kAreMissing) {
  Warp& warp = own_warp();
  const Lanes own = lane_bit(running->lane);
  if (!(mask & own)) fail("is not in the mask %#llx of its %s", mask, instruction);
  running->meeting = instruction;
  running->operands = &operands;
  warp.meeting |= own;
  while (warp.meeting & own) {
    const Lanes needed = exited == Exited::kAreExcused ? mask & warp.alive : mask;
    if (needed & ~warp.meeting) {
      if (suspend()) continue;
      fail("is at %s, which lanes %#010llx never reach", instruction, needed & ~warp.meeting);
    }
    for_lanes(needed, [&](u32 lane) {
      const char* other = warp.threads[lane].meeting;
      if (other != instruction) fail("is at %s, but lane %u is at %s", instruction, lane, other);
    });
    perform(
        [&](u32 lane) -> auto& { return *static_cast<Operands*>(warp.threads[lane].operands); });
    if (needed == warp.alive) count_conflicts(warp);
    warp.meeting &= ~needed;
    warp.ready |= needed & ~own;
  }
}

// For an instruction whose operand must be the same in every lane.
template <class Operand, class Perform>
void meet_alike(const char* instruction, Operand operand, Perform perform) {
  meet(instruction, ~0u, operand, [&](auto of) {
    for (u32 lane = 0; lane < kWarpLanes; ++lane) {
      if (of(lane) != operand) fail("and lane %u give %s different operands", lane, instruction);
    }
    perform();
  });
}

}  // namespace model
