// The Python module jax_dotopt.runtime._launcher.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <optional>
#include <string_view>

#include "ffi/driver.h"
#include "ffi/handlers.h"
#include "ffi/kernel_table.h"

namespace nb = nanobind;

static nb::dict Stages(XLA_FFI_Handler* execute) {
  nb::dict stages;
  stages["prepare"] = nb::capsule(reinterpret_cast<void*>(DotoptPrepare));
  stages["execute"] = nb::capsule(reinterpret_cast<void*>(execute));
  return stages;
}

NB_MODULE(_launcher, module) {
  using dotopt::KernelTable;

  module.def("cuda_handlers", [] { return Stages(DotoptExecuteCuda); });
  module.def("hip_handlers", [] { return Stages(DotoptExecuteHip); });
  module.def("hip_library_path", dotopt::LoadedHipPath);
  module.def("add_kernel", [](std::string_view id, nb::bytes image) {
    KernelTable::Global().Add(id, {image.c_str(), image.size()});
  });
  module.def(
      "launch_count",
      [](std::optional<std::string_view> name) { return KernelTable::Global().LaunchCount(name); },
      nb::arg("name").none());
}
