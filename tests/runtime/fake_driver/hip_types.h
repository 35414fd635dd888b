// The types in the signatures of libamdhip64.cc, with the names and values that HIP documents.
#pragma once

#include <cstddef>

#if __has_include(<hip/hip_runtime_api.h>)  // where ROCm is on the include path
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#else
enum hipError_t {
  hipSuccess = 0,
  hipErrorInvalidValue = 1,
  hipErrorInvalidDevice = 101,
  hipErrorUnknown = 999,
};
using hipDevice_t = int;
using hipFunction_t = struct ihipModuleSymbol_t*;
using hipModule_t = struct ihipModule_t*;
using hipStream_t = struct ihipStream_t*;
#endif
