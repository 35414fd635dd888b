// What the launcher needs from a GPU driver.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace dotopt {

// The driver's own handles, as distinct types so that they cannot be mixed up.
using Context = struct OpaqueContext*;
using Function = struct OpaqueFunction*;
using Stream = struct OpaqueStream*;

using Dim3 = std::array<uint32_t, 3>;

struct LaunchShape {
  Dim3 grid;
  Dim3 block;
  Dim3 cluster;
  uint32_t shared_bytes;
  bool dependent;
};

struct TensorMapLayout {
  static constexpr uint32_t kMaxRank = 5;

  void* address;
  uint32_t element_bytes;
  uint32_t swizzle_bytes;
  uint32_t l2_promotion_bytes;
  uint32_t rank;
  std::array<uint64_t, kMaxRank> shape;
  std::array<uint64_t, kMaxRank - 1> byte_strides;
  std::array<uint32_t, kMaxRank> box;
};

struct alignas(128) TensorMap {
  std::byte opaque[128];
};

// A method that fails throws a LaunchError that names the driver call.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual Context ContextOf(Stream stream) const = 0;
  // Makes `context` current on this thread, and returns the one that was.
  virtual Context ExchangeContext(Context context) const = 0;

  // Loads into the current context, for good, and allows the function all of the device's shared
  // memory. A stream may be capturing meanwhile.
  virtual Function Load(const void* image, const char* name) const = 0;

  virtual void EncodeTensorMap(const TensorMapLayout& layout, TensorMap* map) const = 0;
  virtual void Launch(Function function, const LaunchShape& shape, void** arguments,
                      Stream stream) const = 0;
  virtual void Memset(void* address, uint8_t value, size_t size, Stream stream) const = 0;
};

// Opens libcuda on first use.
const Driver& CudaDriver();

// Uses the libamdhip64 that is already in the process, and never loads one.
const Driver& HipDriver();
std::optional<std::string> LoadedHipPath();

}  // namespace dotopt
