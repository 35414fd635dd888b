// What the producer and the consumers agree on: the barriers, and the rings of buffers.
#pragma once

#include "dot/schedule.cuh"
#include "dot/seat.cuh"
#include "ptx/barrier.cuh"
#include "ptx/warpgroup.cuh"

namespace dotopt {

// Named barriers. Each depth group has one from kFirstGroupBarrier on.
constexpr u32 kStartBarrier = 0;
constexpr u32 kConsumersBarrier = 1;
constexpr u32 kSideWarpsBarrier = 2;
constexpr u32 kFirstGroupBarrier = 3;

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

}  // namespace dotopt
