// The model's twin of ffi/kernels/ptx/warpgroup.cuh, and of the generated wgmma.
#pragma once

#include "builtins.h"
#include "ptx/shuffle.cuh"

// What that header has in plain C++ is under test too, so it is taken from there.
namespace without_assembly {
using namespace ::dotopt;
#define asm
#define volatile(...)
#include "kernels/ptx/warpgroup.cuh"
#undef volatile
#undef asm
}  // namespace without_assembly

namespace model {

using dotopt::Number;

// What the text of a wgmma says. Its depth and the type of its sums follow from these.
struct Instruction {
  u32 columns;
  Number left, right;
  bool negates, is_transposed, is_sparse;
  u32 lane_pair;  // of each quad, that has the positions

  bool operator==(const Instruction&) const = default;
};

void wgmma(Instruction instruction, void* sums, const u32 (&left)[4], u64 right, bool accumulate,
           u32 positions = 0);
void mma(Instruction instruction, void* sums, const u32 (&left)[4], const u32* right,
         u32 positions);
void wgmma_wait(u32 pending);
void set_registers(u32 count, bool claims);

}  // namespace model

namespace dotopt {

using without_assembly::dotopt::kWarpgroupLanes;
using without_assembly::dotopt::kWarpgroupWarps;
using without_assembly::dotopt::wgmma_descriptor;

void wgmma_fence();
void wgmma_commit();

template <int kPending>
void wgmma_wait() {
  model::wgmma_wait(kPending);
}

template <int kRegisters>
void give_up_registers() {
  model::set_registers(kRegisters, false);
}

template <int kRegisters>
void claim_registers() {
  model::set_registers(kRegisters, true);
}

}  // namespace dotopt
