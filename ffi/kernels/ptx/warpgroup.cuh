// Control of wgmma and of a warpgroup's registers. The instruction itself is generated, since its
// operand list depends on its width.
#pragma once

#include "ptx/shuffle.cuh"

namespace dotopt {

constexpr u32 kWarpgroupWarps = 4;
constexpr u32 kWarpgroupLanes = kWarpgroupWarps * kWarpLanes;

DOTOPT_INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DOTOPT_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
DOTOPT_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Describes a swizzled tile to wgmma. Adding n to the result moves it on by 16 n bytes.
template <u32 kSwizzleBytes, u32 kPanelBytes>
DOTOPT_INLINE u64 wgmma_descriptor(u32 address) {
  constexpr u64 kSwizzleMode = kSwizzleBytes == 128 ? 1 : kSwizzleBytes == 64 ? 2 : 3;
  constexpr u64 kEightLines = 8 * kSwizzleBytes;
  constexpr u32 kAddressMask = 0x3ffff;
  return (address & kAddressMask) >> 4 | u64(kPanelBytes >> 4) << 16 | kEightLines >> 4 << 32 |
         kSwizzleMode << 62;
}

template <int kRegisters>
DOTOPT_INLINE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
DOTOPT_INLINE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace dotopt
