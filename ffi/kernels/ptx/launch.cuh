// Programmatic dependent launch: a kernel starts while the one before it is still running.
#pragma once

#include "types.cuh"

namespace dotopt {

#if __CUDA_ARCH__ < 900
DOTOPT_INLINE void let_next_kernel_start() {}
DOTOPT_INLINE void wait_for_previous_kernel() {}
#else
DOTOPT_INLINE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }
DOTOPT_INLINE void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
#endif

}  // namespace dotopt
