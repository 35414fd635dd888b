// A CUDA driver with two devices that runs nothing and writes down what it is asked. It is built
// against the real cuda.h, so it also checks the launcher's own declarations of that ABI.
#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "recording.h"

struct CUctx_st {
  int device;
};
struct CUstream_st {
  CUctx_st context;
};
struct CUfunc_st {
  CUcontext context;
  std::string name;
  std::vector<size_t> parameter_bytes;
  unsigned max_dynamic_shared_bytes = 48 * 1024;
};
struct CUmod_st {
  CUfunc_st function;
};

namespace {

constexpr int kOptInSharedBytes = 232448;
constexpr int kStaticSharedBytes = 1024;
constexpr int kCores = 120;

CUstream_st streams[] = {{0}, {1}};
thread_local std::vector<CUcontext> context_stack = {nullptr};
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
bool capturing = false;

CUcontext Current() { return context_stack.back(); }

}  // namespace

#define FAIL_IF_ASKED() \
  if (failing_call == __func__) return CUDA_ERROR_UNKNOWN

extern "C" {

CUstream fake_stream(int device) { return &streams[device]; }
void fake_capture(bool on) { capturing = on; }
bool fake_thread_is_untouched() {
  return !Current() && capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_UNKNOWN         ? "CUDA_ERROR_UNKNOWN"
          : error == CUDA_ERROR_INVALID_VALUE ? "CUDA_ERROR_INVALID_VALUE"
                                              : nullptr;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  FAIL_IF_ASKED();
  *context = &stream->context;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = Current();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  FAIL_IF_ASKED();
  context_stack.back() = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  if (!Current()) return CUDA_ERROR_INVALID_CONTEXT;
  *device = Current()->device;
  return CUDA_SUCCESS;
}

// Device 0 is a Hopper and device 1 an Ampere.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      *value = kOptInSharedBytes;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      *value = kCores;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      *value = device == 0 ? 9 : 8;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      *value = device == 0 ? 0 : 6;
      return CUDA_SUCCESS;
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  FAIL_IF_ASKED();
  if (!Current()) return CUDA_ERROR_INVALID_CONTEXT;
  if (capturing && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  *module = new CUmod_st{{.context = Current(), .parameter_bytes = ParameterBytes(image)}};
  Record("load").Value("device", Current()->device);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  FAIL_IF_ASKED();
  module->function.name = name;
  *function = &module->function;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  if (attribute != CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) return CUDA_ERROR_INVALID_VALUE;
  *value = function->name == "probe" ? 0 : kStaticSharedBytes;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  FAIL_IF_ASKED();
  int static_bytes;
  cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
      value + static_bytes > kOptInSharedBytes) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  function->max_dynamic_shared_bytes = value;
  return CUDA_SUCCESS;
}

// The map it makes is the address, sixteen times over.
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* shape, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* element_strides,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  FAIL_IF_ASKED();
  if (reinterpret_cast<uintptr_t>(map) % 64 || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE ||
      std::count(element_strides, element_strides + rank, 1) != rank) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  std::ranges::fill(map->opaque, reinterpret_cast<uintptr_t>(address));
  Record("tensor_map")
      .Value("type", type)
      .List("shape", std::vector(shape, shape + rank))
      .List("strides", std::vector(strides, strides + rank - 1))
      .List("box", std::vector(box, box + rank))
      .Value("swizzle", swizzle)
      .Value("promotion", promotion);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void** extra) {
  FAIL_IF_ASKED();
  if (Current() != &config->hStream->context) return CUDA_ERROR_INVALID_CONTEXT;
  if (Current() != function->context) return CUDA_ERROR_INVALID_HANDLE;
  if (extra || config->sharedMemBytes > function->max_dynamic_shared_bytes) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  Record record("launch");
  record.Text("kernel", function->name)
      .Value("device", Current()->device)
      .List("grid", std::vector{config->gridDimX, config->gridDimY, config->gridDimZ})
      .List("block", std::vector{config->blockDimX, config->blockDimY, config->blockDimZ})
      .Value("shared_bytes", config->sharedMemBytes)
      .List("arguments", ArgumentValues(function->parameter_bytes, arguments));
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const auto& [id, padding, value] = config->attrs[i];
    if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      record.List("cluster",
                  std::vector{value.clusterDim.x, value.clusterDim.y, value.clusterDim.z});
    } else if (id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
      record.Value("dependent", value.programmaticStreamSerializationAllowed);
    } else {
      return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream stream) {
  FAIL_IF_ASKED();
  if (Current() != &stream->context) return CUDA_ERROR_INVALID_CONTEXT;
  std::memset(reinterpret_cast<void*>(address), value, size);
  Record("memset").Value("size", size);
  return CUDA_SUCCESS;
}

// The rest serves the device queries, which come through cuda.bindings.

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult*) {
  void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = dlsym(self, (std::string(name) + "_v2").c_str());
  if (!*function) *function = dlsym(self, name);
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int* version) {
  *version = 12080;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal < std::ssize(streams) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &streams[device].context;
  Record("retain");
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  Record("release");
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = Current();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  delete module;
  Record("unload");
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction function,
                                      const CUlaunchConfig* config) {
  if (config->numAttrs != 1 || config->attrs->id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION ||
      config->sharedMemBytes > function->max_dynamic_shared_bytes) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  auto [x, y, z] = config->attrs->value.clusterDim;
  if (config->gridDimX % x) return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  *clusters = kCores * (kOptInSharedBytes / config->sharedMemBytes) / (x * y * z);
  return CUDA_SUCCESS;
}

}  // extern "C"
