#include "ffi/handlers.h"

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

#include "ffi/buffers.h"
#include "ffi/driver.h"
#include "ffi/steps.h"

namespace dotopt {
namespace {

namespace ffi = xla::ffi;

using Words = ffi::Span<const int64_t>;

template <typename Binding>
auto WithCallSignature(Binding binding) {
  return std::move(binding)
      .RemainingArgs()
      .RemainingRets()
      .template Attr<std::string_view>("kernels")
      .template Attr<std::string_view>("code")
      .template Attr<Words>("steps");
}

auto BindExecute() {
  return WithCallSignature(ffi::Ffi::Bind().Ctx<ffi::PlatformStream<Stream>>());
}

template <typename Body>
ffi::Error Reporting(std::string_view kernel_ids, Body body) {
  try {
    body();
    return ffi::Error::Success();
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("jax_dotopt: ") + error.what() + " (in a call of [" +
                                std::string(kernel_ids) + "])");
  }
}

// Every call of a program passes this stage before any of them runs, so the one that carries the
// code need not run first. The instantiate stage will not do: XLA skips it for a restored
// executable.
ffi::Error Prepare(ffi::RemainingArgs, ffi::RemainingRets, std::string_view kernel_ids,
                   std::string_view code, Words) {
  return Reporting(kernel_ids, [&] { AddCarriedCode(kernel_ids, code); });
}

template <const Driver& (*GetDriver)()>
ffi::Error Execute(Stream stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
                   std::string_view kernel_ids, std::string_view code, Words steps) {
  return Reporting(kernel_ids, [&] {
    AddCarriedCode(kernel_ids, code);
    IssueSteps({steps.begin(), steps.size()}, kernel_ids, Buffers(operands, results), GetDriver(),
               stream);
  });
}

}  // namespace
}  // namespace dotopt

XLA_FFI_DEFINE_HANDLER_SYMBOL(DotoptPrepare, dotopt::Prepare,
                              dotopt::WithCallSignature(xla::ffi::Ffi::BindPrepare()));

XLA_FFI_DEFINE_HANDLER_SYMBOL(DotoptExecuteCuda, dotopt::Execute<dotopt::CudaDriver>,
                              dotopt::BindExecute(), {xla::ffi::Traits::kCmdBufferCompatible});

// Kept out of command buffers: XLA's replays of HIP graphs can crash on some releases of ROCm 7.
XLA_FFI_DEFINE_HANDLER_SYMBOL(DotoptExecuteHip, dotopt::Execute<dotopt::HipDriver>,
                              dotopt::BindExecute());
