// A HIP runtime with two devices that runs nothing and writes down what it is asked. Its signatures
// and limits are those of HIP's reference, and it shares no declaration with the launcher.
#include <cstdint>
#include <cstring>
#include <iterator>
#include <string>
#include <vector>

#include "hip_types.h"
#include "recording.h"

struct ihipStream_t {
  int device;
};
struct ihipModuleSymbol_t {
  int device;
  std::string name;
  std::vector<size_t> parameter_bytes;
};
struct ihipModule_t {
  ihipModuleSymbol_t function;
};

namespace {

constexpr unsigned kLdsBytes = 65536;
constexpr unsigned kMostThreads = 1024;

ihipStream_t streams[] = {{0}, {1}};
thread_local int current_device = 0;

}  // namespace

#define FAIL_IF_ASKED() \
  if (failing_call == __func__) return hipErrorUnknown

extern "C" {

hipStream_t fake_stream(int device) { return &streams[device]; }
bool fake_thread_is_untouched() { return current_device == 0; }

const char* hipGetErrorName(hipError_t hip_error) {
  return hip_error == hipErrorInvalidValue    ? "hipErrorInvalidValue"
         : hip_error == hipErrorInvalidDevice ? "hipErrorInvalidDevice"
                                              : "hipErrorUnknown";
}

hipError_t hipStreamGetDevice(hipStream_t stream, hipDevice_t* device) {
  FAIL_IF_ASKED();
  *device = stream->device;
  return hipSuccess;
}

hipError_t hipGetDevice(int* deviceId) {
  FAIL_IF_ASKED();
  *deviceId = current_device;
  return hipSuccess;
}

hipError_t hipSetDevice(int deviceId) {
  FAIL_IF_ASKED();
  if (deviceId < 0 || deviceId >= std::ssize(streams)) return hipErrorInvalidDevice;
  current_device = deviceId;
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  FAIL_IF_ASKED();
  *module = new ihipModule_t{{.device = current_device, .parameter_bytes = ParameterBytes(image)}};
  Record("load").Value("device", current_device);
  return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* kname) {
  FAIL_IF_ASKED();
  module->function.name = kname;
  *function = &module->function;
  return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t f, unsigned int gridDimX, unsigned int gridDimY,
                                 unsigned int gridDimZ, unsigned int blockDimX,
                                 unsigned int blockDimY, unsigned int blockDimZ,
                                 unsigned int sharedMemBytes, hipStream_t stream,
                                 void** kernelParams, void** extra) {
  FAIL_IF_ASKED();
  if (f->device != stream->device || current_device != stream->device) return hipErrorInvalidDevice;
  // The grid is in blocks, but must be under 2^32 in threads.
  if (!kernelParams || extra || sharedMemBytes > kLdsBytes ||
      blockDimX * blockDimY * blockDimZ > kMostThreads || uint64_t{gridDimX} * blockDimX >> 32) {
    return hipErrorInvalidValue;
  }
  Record("launch")
      .Text("kernel", f->name)
      .Value("device", stream->device)
      .List("grid", std::vector{gridDimX, gridDimY, gridDimZ})
      .List("block", std::vector{blockDimX, blockDimY, blockDimZ})
      .Value("shared_bytes", sharedMemBytes)
      .List("arguments", ArgumentValues(f->parameter_bytes, kernelParams));
  return hipSuccess;
}

hipError_t hipMemsetAsync(void* dst, int value, size_t sizeBytes, hipStream_t stream) {
  FAIL_IF_ASKED();
  if (current_device != stream->device) return hipErrorInvalidDevice;
  std::memset(dst, value, sizeBytes);
  Record("memset").Value("size", sizeBytes);
  return hipSuccess;
}

}  // extern "C"
