// The model's twin of ffi/kernels/amd/memory.cuh.
#pragma once

#include "accesses.h"
