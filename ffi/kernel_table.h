// The process's code objects, and the functions loaded from them on each device.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <shared_mutex>
#include <string>
#include <string_view>

#include "ffi/driver.h"

namespace dotopt {

// A kernel's id is "<entry point>@<hash of its code object>".
std::string_view KernelName(std::string_view id);

class Kernel {
 public:
  Kernel(std::string_view name, std::string_view image) : name_(name), image_(image) {}

  // Loads the code on first use in `context`, which must be current.
  Function FunctionIn(Context context, const Driver& driver);

  void CountLaunch() { launches_.fetch_add(1, std::memory_order_relaxed); }
  uint64_t launches() const { return launches_.load(std::memory_order_relaxed); }

 private:
  const std::string name_;
  const std::string image_;
  std::atomic<uint64_t> launches_ = 0;
  std::shared_mutex mutex_;
  std::map<Context, Function> functions_;
};

// Kernels are never removed, since a captured graph may hold their functions.
class KernelTable {
 public:
  static KernelTable& Global();

  void Add(std::string_view id, std::string_view image);
  Kernel* Find(std::string_view id);
  // Of the kernels with this entry point, or of all.
  uint64_t LaunchCount(std::optional<std::string_view> name);

 private:
  std::shared_mutex mutex_;
  std::map<std::string, Kernel, std::less<>> kernels_;
};

}  // namespace dotopt
