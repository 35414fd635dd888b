// ffi/kernels/ptx/shuffle.cuh itself. Its only assembly is empty.
#pragma once

#include "builtins.h"

#define asm
#define volatile(...)
#include "kernels/ptx/shuffle.cuh"
#undef volatile
#undef asm
