#include <dlfcn.h>
#include <link.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ffi/checked.h"
#include "ffi/driver.h"
#include "ffi/error.h"
#include "ffi/hip_api.h"

namespace dotopt {
namespace {

struct HipLibrary {
  static void* FindSymbol(const char* name) {
    // XLA's streams mean nothing to any other copy of the library.
    static void* const library = [] {
      std::optional<std::string> path = LoadedHipPath();
      void* handle = path ? dlopen(path->c_str(), RTLD_NOW | RTLD_NOLOAD) : nullptr;
      if (!handle) throw LaunchError("JAX has not loaded libamdhip64");
      return handle;
    }();
    void* symbol = dlsym(library, name);
    if (!symbol) {
      throw LaunchError(std::string("libamdhip64 has no ") + name + "; install ROCm 7 or later");
    }
    return symbol;
  }

  static const char* ErrorName(hip::Result error) {
    return reinterpret_cast<hip::GetErrorName*>(FindSymbol("hipGetErrorName"))(error);
  }
};

template <typename Signature>
using Checked = CheckedFunction<HipLibrary, Signature>;

// A thread of HIP's has a current device and no context, so a Context holds a device's number.
Context AsContext(hip::Device device) { return reinterpret_cast<Context>(intptr_t{device}); }
hip::Device AsDevice(Context context) {
  return static_cast<hip::Device>(reinterpret_cast<intptr_t>(context));
}

class Hip final : public Driver {
 public:
  Context ContextOf(Stream stream) const override {
    hip::Device device;
    stream_get_device_(stream, &device);
    return AsContext(device);
  }

  Context ExchangeContext(Context context) const override {
    hip::Device previous;
    get_device_(&previous);
    if (previous != AsDevice(context)) set_device_(AsDevice(context));
    return AsContext(previous);
  }

  // A function may use all of LDS without asking, and HIP does not forbid a load during a capture.
  Function Load(const void* image, const char* name) const override {
    hip::Module module;
    Function function;
    load_module_(&module, image);
    get_function_(&function, module, name);
    return function;
  }

  void EncodeTensorMap(const TensorMapLayout&, TensorMap*) const override {
    throw LaunchError("AMD GPUs have no tensor maps");
  }

  void Launch(Function function, const LaunchShape& shape, void** arguments,
              Stream stream) const override {
    if (shape.cluster != Dim3{1, 1, 1}) throw LaunchError("AMD GPUs have no clusters");
    if (shape.dependent) throw LaunchError("AMD GPUs have no dependent launches");
    launch_(function, shape.grid[0], shape.grid[1], shape.grid[2], shape.block[0], shape.block[1],
            shape.block[2], shape.shared_bytes, stream, arguments, nullptr);
  }

  void Memset(void* address, uint8_t value, size_t size, Stream stream) const override {
    memset_(address, value, size, stream);
  }

 private:
  Checked<hip::StreamGetDevice> stream_get_device_{"hipStreamGetDevice"};
  Checked<hip::GetDevice> get_device_{"hipGetDevice"};
  Checked<hip::SetDevice> set_device_{"hipSetDevice"};
  Checked<hip::ModuleLoadData> load_module_{"hipModuleLoadData"};
  Checked<hip::ModuleGetFunction> get_function_{"hipModuleGetFunction"};
  Checked<hip::ModuleLaunchKernel> launch_{"hipModuleLaunchKernel"};
  Checked<hip::MemsetAsync> memset_{"hipMemsetAsync"};
};

}  // namespace

// The name ends in ROCm's version, and its folder need not be on the search path.
std::optional<std::string> LoadedHipPath() {
  std::optional<std::string> found;
  auto visit = [](dl_phdr_info* library, size_t, void* found) -> int {
    std::string_view path = library->dlpi_name;
    if (!path.substr(path.rfind('/') + 1).starts_with("libamdhip64.so")) return false;
    *static_cast<std::optional<std::string>*>(found) = path;
    return true;
  };
  dl_iterate_phdr(visit, &found);
  return found;
}

const Driver& HipDriver() {
  // Never destroyed: XLA's threads may still launch while the process exits.
  static const Driver* const driver = new Hip;
  return *driver;
}

}  // namespace dotopt
