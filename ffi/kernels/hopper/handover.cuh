// Carries a helper's sums to the block that finishes the tile, warp to warp, through L2.
#pragma once

#include "hopper/accumulator.cuh"
#include "hopper/pipeline.cuh"

namespace dotopt {

template <class Config>
class Handover {
  static constexpr u32 kVectors = Accumulator<Config>::kLaneColumns;
  static constexpr u32 kVectorsInFlight = 16;  // as many as there are spare registers for
  // Scratch memory arrives dirty, and zeroing it would take a launch. So the flag is one 64-bit
  // value that the receiver erases: it is in memory only while these sums are waiting.
  static constexpr u64 kReady = 0xffb5'9e37'ff8a'c1d3;

  struct Slot {
    Vector<float, kQuadRows> sums[kVectors][kWarpLanes];
    alignas(128) u64 flag;
  };
  static_assert(sizeof(Slot) * Seat<Config>::kWarps == Config::kHandoverBytes, "the planner's size");

 public:
  DOTOPT_INLINE Handover(void* scratch, u32 index, Seat<Config> seat)
      : slot_(static_cast<Slot*>(scratch)[index * Seat<Config>::kWarps + seat.warp]),
        lane_(seat.lane.index) {}

  DOTOPT_INLINE void send(Accumulator<Config>& sums) const {
#pragma unroll
    for (u32 i = 0; i < kVectors; ++i) {
      slot_.sums[i][lane_] = {sums.at(0, i), sums.at(1, i), sums.at(2, i), sums.at(3, i)};
    }
    __syncwarp();
    if (lane_ == 0) store_release(&slot_.flag, kReady);
  }

  DOTOPT_INLINE void receive(Accumulator<Config>& sums) const {
    while (load_acquire(&slot_.flag) != kReady) {
    }
#pragma unroll
    for (u32 i = 0; i < kVectors; ++i) {
      const Vector<float, kQuadRows> sent = slot_.sums[i][lane_];
#pragma unroll
      for (u32 slot = 0; slot < kQuadRows; ++slot) sums.at(slot, i) += sent.at[slot];
      if (i % kVectorsInFlight == kVectorsInFlight - 1) __syncwarp();
    }
    __syncwarp();
    if (lane_ == 0) slot_.flag = 0;
  }

 private:
  Slot& slot_;
  const u32 lane_;
};

}  // namespace dotopt
