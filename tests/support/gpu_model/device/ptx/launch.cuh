// The model's twin of ffi/kernels/ptx/launch.cuh.
#pragma once

#include "types.cuh"

namespace dotopt {

inline void let_next_kernel_start() {}  // a dependent launch is always taken to start early
void wait_for_previous_kernel();

}  // namespace dotopt
