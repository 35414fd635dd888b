// AMD's twin of ptx/launch.cuh. There a kernel never starts before the one before it has ended.
#pragma once

#include "types.cuh"

namespace dotopt {

DOTOPT_INLINE void let_next_kernel_start() {}
DOTOPT_INLINE void wait_for_previous_kernel() {}

}  // namespace dotopt
