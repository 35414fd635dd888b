// What the producer and the consumers agree on: the rings of buffers, and who works where.
#pragma once

#include "dot/lanes.cuh"
#include "dot/schedule.cuh"
#include "ptx/barrier.cuh"
#include "ptx/warpgroup.cuh"

namespace dotopt {

// Named barriers. Each depth group has one from kFirstGroupBarrier on.
constexpr u32 kStartBarrier = 0;
constexpr u32 kConsumersBarrier = 1;
constexpr u32 kSideWarpsBarrier = 2;
constexpr u32 kFirstGroupBarrier = 3;

// The depth counts the left operand's values. The right one has so many for each of those.
template <class Config>
constexpr u32 kRightDepths = Config::Left::kStretch * Config::Right::kTerms;

// A position in a ring of buffers. Each has a barrier that says full, one that says empty, and one
// for data that has arrived and has still to be worked on before the buffer is full.
template <u32 kSlots, u32 kOffset, u32 kSlotBytes, u32 kBarriersOffset>
struct Ring {
  static constexpr u32 kBarriersEnd = kBarriersOffset + 3 * kSlots * Barrier::kBytes;

  u32 shared;
  u32 slot = 0;
  u32 lap = 0;  // modulo two

  DOTOPT_INLINE u32 buffer() const { return shared + kOffset + slot * kSlotBytes; }
  DOTOPT_INLINE Barrier full() const { return {shared + kBarriersOffset + slot * Barrier::kBytes}; }
  DOTOPT_INLINE Barrier empty() const { return {full().address + kSlots * Barrier::kBytes}; }
  DOTOPT_INLINE Barrier arrived() const { return {empty().address + kSlots * Barrier::kBytes}; }

  DOTOPT_INLINE void advance() {
    if (++slot == kSlots) {
      slot = 0;
      lap ^= 1;
    }
  }

  static DOTOPT_INLINE void init(u32 shared, u32 writers, u32 readers) {
#pragma unroll
    for (u32 slot = 0; slot != kSlots; ++slot) {
      Ring{shared, slot}.full().init(writers);
      Ring{shared, slot}.arrived().init(1);
      Ring{shared, slot}.empty().init(readers);
    }
  }
};

// The control words: a zero, the barrier for partial sums, then the barriers of the two rings.
template <class Config>
struct Control {
  static constexpr u32 kRingsOffset = Config::kControlOffset + 2 * Barrier::kBytes;
  u32 shared;

  DOTOPT_INLINE u32 zero() const { return shared + Config::kControlOffset; }
  DOTOPT_INLINE Barrier partial_sums_received() const { return {zero() + Barrier::kBytes}; }
};

template <class Config>
using StageRing = Ring<Config::kStages, 0, Config::kStageBytes, Control<Config>::kRingsOffset>;

template <class Config>
using SideRing = Ring<Config::kSideBuffers, Config::kSideRingOffset, Config::kSideBufferBytes,
                      StageRing<Config>::kBarriersEnd>;

// Where a consumer thread works. A warpgroup takes 128 rows of one slice of each stage's depth.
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
