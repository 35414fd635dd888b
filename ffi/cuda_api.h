// The few parts of the CUDA driver's ABI that the launcher uses, so that it builds with no toolkit.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ffi/driver.h"

namespace dotopt::cuda {

using Result = int;
using Device = int;
using Module = struct OpaqueModule*;

inline constexpr int kCaptureModeRelaxed = 2;
inline constexpr int kDeviceOptInSharedBytes = 97;
inline constexpr int kFunctionStaticSharedBytes = 1;
inline constexpr int kFunctionMaxDynamicSharedBytes = 8;
inline constexpr int kLaunchClusterDimension = 4;
inline constexpr int kLaunchProgrammaticSerialization = 6;
inline constexpr int kTensorUint8 = 0;
inline constexpr int kTensorUint16 = 1;
inline constexpr int kTensorUint32 = 2;
inline constexpr int kTensorUint64 = 4;
inline constexpr int kInterleaveNone = 0;
inline constexpr int kSwizzleNone = 0;
inline constexpr int kSwizzle32 = 1;
inline constexpr int kSwizzle64 = 2;
inline constexpr int kSwizzle128 = 3;
inline constexpr int kPromotionNone = 0;
inline constexpr int kPromotion64 = 1;
inline constexpr int kPromotion128 = 2;
inline constexpr int kPromotion256 = 3;
inline constexpr int kFillWithZeros = 0;

struct LaunchAttribute {
  int id;
  alignas(8) uint32_t value[16];
};

struct LaunchConfig {
  Dim3 grid;
  Dim3 block;
  uint32_t shared_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  uint32_t attribute_count;
};

using GetErrorName = Result(Result error, const char** name);
using StreamGetCtx = Result(Stream stream, Context* context);
using CtxGetCurrent = Result(Context* context);
using CtxSetCurrent = Result(Context context);
using CtxGetDevice = Result(Device* device);
using DeviceGetAttribute = Result(int* value, int attribute, Device device);
using ThreadExchangeStreamCaptureMode = Result(int* mode);
using ModuleLoadData = Result(Module* module, const void* image);
using ModuleGetFunction = Result(Function* function, Module module, const char* name);
using FuncGetAttribute = Result(int* value, int attribute, Function function);
using FuncSetAttribute = Result(Function function, int attribute, int value);
using TensorMapEncodeTiled = Result(TensorMap* map, int type, uint32_t rank, void* address,
                                    const uint64_t* shape, const uint64_t* byte_strides,
                                    const uint32_t* box, const uint32_t* element_strides,
                                    int interleave, int swizzle, int promotion, int fill);
using LaunchKernelEx = Result(const LaunchConfig* config, Function function, void** arguments,
                              void** extra);
using MemsetD8Async = Result(uint64_t address, uint8_t value, size_t size, Stream stream);

}  // namespace dotopt::cuda
