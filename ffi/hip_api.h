// The few parts of HIP's ABI that the launcher uses, so that it builds with no ROCm.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ffi/driver.h"

namespace dotopt::hip {

using Result = int;
using Device = int;
using Module = struct OpaqueModule*;

using GetErrorName = const char*(Result error);
using StreamGetDevice = Result(Stream stream, Device* device);
using GetDevice = Result(Device* device);
using SetDevice = Result(Device device);
using ModuleLoadData = Result(Module* module, const void* image);
using ModuleGetFunction = Result(Function* function, Module module, const char* name);
using ModuleLaunchKernel = Result(Function function, uint32_t grid_x, uint32_t grid_y,
                                  uint32_t grid_z, uint32_t block_x, uint32_t block_y,
                                  uint32_t block_z, uint32_t shared_bytes, Stream stream,
                                  void** arguments, void** extra);
using MemsetAsync = Result(void* address, int value, size_t size, Stream stream);

}  // namespace dotopt::hip
