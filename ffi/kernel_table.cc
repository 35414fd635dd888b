#include "ffi/kernel_table.h"

#include <mutex>

namespace dotopt {

std::string_view KernelName(std::string_view id) { return id.substr(0, id.find('@')); }

Function Kernel::FunctionIn(Context context, const Driver& driver) {
  {
    std::shared_lock lock(mutex_);
    if (auto found = functions_.find(context); found != functions_.end()) return found->second;
  }
  // A load can wait for its device, which can be waiting in a collective for another device's
  // launch, so no lock is held. Threads that race load a spare copy, once.
  Function function = driver.Load(image_.data(), name_.c_str());
  std::unique_lock lock(mutex_);
  return functions_.try_emplace(context, function).first->second;
}

KernelTable& KernelTable::Global() {
  // Never destroyed: XLA's threads may still launch while the process exits.
  static KernelTable* const table = new KernelTable;
  return *table;
}

void KernelTable::Add(std::string_view id, std::string_view image) {
  if (Find(id)) return;  // A call that carries code adds it on every run.
  std::unique_lock lock(mutex_);
  kernels_.try_emplace(std::string(id), KernelName(id), image);
}

Kernel* KernelTable::Find(std::string_view id) {
  std::shared_lock lock(mutex_);
  auto found = kernels_.find(id);
  return found == kernels_.end() ? nullptr : &found->second;
}

uint64_t KernelTable::LaunchCount(std::optional<std::string_view> name) {
  std::shared_lock lock(mutex_);
  uint64_t count = 0;
  for (const auto& [id, kernel] : kernels_) {
    if (!name || *name == KernelName(id)) count += kernel.launches();
  }
  return count;
}

}  // namespace dotopt
