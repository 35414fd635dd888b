#include <dlfcn.h>

#include <initializer_list>
#include <string>
#include <utility>

#include "ffi/checked.h"
#include "ffi/cuda_api.h"
#include "ffi/driver.h"
#include "ffi/error.h"

namespace dotopt {
namespace {

struct CudaLibrary {
  static void* FindSymbol(const char* name) {
    static void* const library = [] {
      void* handle = dlopen("libcuda.so.1", RTLD_NOW);
      if (!handle) throw LaunchError(std::string("cannot open the CUDA driver: ") + dlerror());
      return handle;
    }();
    void* symbol = dlsym(library, name);
    if (!symbol) {
      throw LaunchError(std::string("the CUDA driver has no ") + name +
                        "; install a driver for CUDA 12 or later");
    }
    return symbol;
  }

  static const char* ErrorName(cuda::Result error) {
    const char* name = nullptr;
    reinterpret_cast<cuda::GetErrorName*>(FindSymbol("cuGetErrorName"))(error, &name);
    return name;
  }
};

template <typename Signature>
using Checked = CheckedFunction<CudaLibrary, Signature>;

int EnumeratorFor(const char* field, uint32_t bytes,
                  std::initializer_list<std::pair<uint32_t, int>> choices) {
  for (auto [choice, enumerator] : choices) {
    if (choice == bytes) return enumerator;
  }
  throw LaunchError(std::string("a tensor map cannot have ") + field + "=" + std::to_string(bytes));
}

class Cuda final : public Driver {
 public:
  Context ContextOf(Stream stream) const override {
    Context context;
    stream_get_context_(stream, &context);
    return context;
  }

  Context ExchangeContext(Context context) const override {
    Context previous;
    get_current_context_(&previous);
    if (previous != context) set_current_context_(context);
    return previous;
  }

  Function Load(const void* image, const char* name) const override {
    // Loading allocates, which any stricter mode forbids while a stream captures.
    int mode = cuda::kCaptureModeRelaxed;
    exchange_capture_mode_(&mode);
    Function function;
    try {
      cuda::Module module;
      load_module_(&module, image);
      get_function_(&function, module, name);
      AllowAllSharedMemory(function);
    } catch (const LaunchError&) {
      exchange_capture_mode_(&mode);
      throw;
    }
    exchange_capture_mode_(&mode);
    return function;
  }

  void EncodeTensorMap(const TensorMapLayout& layout, TensorMap* map) const override {
    static constexpr uint32_t kUnitStrides[TensorMapLayout::kMaxRank] = {1, 1, 1, 1, 1};
    // TMA only moves bits, so an element's size is all that matters of its type.
    int type = EnumeratorFor("element_bytes", layout.element_bytes,
                             {{1, cuda::kTensorUint8},
                              {2, cuda::kTensorUint16},
                              {4, cuda::kTensorUint32},
                              {8, cuda::kTensorUint64}});
    int swizzle = EnumeratorFor("swizzle_bytes", layout.swizzle_bytes,
                                {{0, cuda::kSwizzleNone},
                                 {32, cuda::kSwizzle32},
                                 {64, cuda::kSwizzle64},
                                 {128, cuda::kSwizzle128}});
    int promotion = EnumeratorFor("l2_promotion_bytes", layout.l2_promotion_bytes,
                                  {{0, cuda::kPromotionNone},
                                   {64, cuda::kPromotion64},
                                   {128, cuda::kPromotion128},
                                   {256, cuda::kPromotion256}});
    encode_tensor_map_(map, type, layout.rank, layout.address, layout.shape.data(),
                       layout.byte_strides.data(), layout.box.data(), kUnitStrides,
                       cuda::kInterleaveNone, swizzle, promotion, cuda::kFillWithZeros);
  }

  void Launch(Function function, const LaunchShape& shape, void** arguments,
              Stream stream) const override {
    cuda::LaunchAttribute attributes[2];
    uint32_t count = 0;
    // Even a cluster of one changes how blocks are scheduled, and GPUs before Hopper refuse it.
    if (shape.cluster != Dim3{1, 1, 1}) {
      auto [x, y, z] = shape.cluster;
      attributes[count++] = {cuda::kLaunchClusterDimension, {x, y, z}};
    }
    if (shape.dependent) attributes[count++] = {cuda::kLaunchProgrammaticSerialization, {1}};
    cuda::LaunchConfig config{.grid = shape.grid,
                              .block = shape.block,
                              .shared_bytes = shape.shared_bytes,
                              .stream = stream,
                              .attributes = count ? attributes : nullptr,
                              .attribute_count = count};
    launch_(&config, function, arguments, nullptr);
  }

  void Memset(void* address, uint8_t value, size_t size, Stream stream) const override {
    memset_(reinterpret_cast<uint64_t>(address), value, size, stream);
  }

 private:
  void AllowAllSharedMemory(Function function) const {
    cuda::Device device;
    int device_bytes, static_bytes;
    get_device_(&device);
    get_device_attribute_(&device_bytes, cuda::kDeviceOptInSharedBytes, device);
    get_function_attribute_(&static_bytes, cuda::kFunctionStaticSharedBytes, function);
    set_function_attribute_(function, cuda::kFunctionMaxDynamicSharedBytes,
                            device_bytes - static_bytes);
  }

  Checked<cuda::StreamGetCtx> stream_get_context_{"cuStreamGetCtx"};
  Checked<cuda::CtxGetCurrent> get_current_context_{"cuCtxGetCurrent"};
  Checked<cuda::CtxSetCurrent> set_current_context_{"cuCtxSetCurrent"};
  Checked<cuda::CtxGetDevice> get_device_{"cuCtxGetDevice"};
  Checked<cuda::DeviceGetAttribute> get_device_attribute_{"cuDeviceGetAttribute"};
  Checked<cuda::ThreadExchangeStreamCaptureMode> exchange_capture_mode_{
      "cuThreadExchangeStreamCaptureMode"};
  Checked<cuda::ModuleLoadData> load_module_{"cuModuleLoadData"};
  Checked<cuda::ModuleGetFunction> get_function_{"cuModuleGetFunction"};
  Checked<cuda::FuncGetAttribute> get_function_attribute_{"cuFuncGetAttribute"};
  Checked<cuda::FuncSetAttribute> set_function_attribute_{"cuFuncSetAttribute"};
  Checked<cuda::TensorMapEncodeTiled> encode_tensor_map_{"cuTensorMapEncodeTiled"};
  Checked<cuda::LaunchKernelEx> launch_{"cuLaunchKernelEx"};
  Checked<cuda::MemsetD8Async> memset_{"cuMemsetD8Async"};
};

}  // namespace

const Driver& CudaDriver() {
  // Never destroyed: XLA's threads may still launch while the process exits.
  static const Driver* const driver = new Cuda;
  return *driver;
}

}  // namespace dotopt
