// The model's twin of ffi/kernels/amd/streaming.cuh.
#pragma once

#include "ptx/streaming.cuh"
