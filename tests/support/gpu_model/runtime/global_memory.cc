// Checks and records every access to global memory.
#include "runtime/machine.h"

namespace model {
namespace {

// The bits of Buffer::history, mirrored in memory.py.
enum : u8 {
  kReadByTma = 1,
  kLoaded = 2,
  kWritten = 4,
  kReadByThisLaunch = 8,
  kWrittenByThisLaunch = 16,
  kReadByPreviousLaunch = 32,
  kWrittenByPreviousLaunch = 64,
};

bool is_within(const void* address, const void* first, const void* end) {
  return address >= first && address < end;
}

u32 nearest_buffer(const u8* address) {
  u32 low = 0, high = launch->buffer_count - 1;
  while (low < high) {
    const u32 middle = (low + high) / 2;
    const Buffer &before = launch->buffers[middle], &after = launch->buffers[middle + 1];
    const u8* end = before.data + before.bytes;
    address < end + (after.data - end) / 2 ? high = middle : low = middle + 1;
  }
  return low;
}

inline void check_pointer(const void* address, u64 bytes, u32 alignment, Access access) {
  if (is_on_a_stack(address)) return;
  const u8* parameters = launch->parameters;
  if (is_within(address, launch->entry->image, launch->entry->image_end) ||
      is_within(address, parameters, parameters + launch->parameter_bytes) ||
      address == &threadIdx || address == &blockIdx || address == &blockDim ||
      address == &gridDim) {
    return;
  }
  access_global(address, bytes, alignment, access);
}

}  // namespace

void access_global(const void* address, u64 bytes, u32 alignment, Access access) {
  count_step();
  const bool writes = access == Access::kStore;
  const char* verb = writes ? "writes" : "reads";
  if (!launch->buffer_count) fail("%s global memory, and there is no buffer", verb);
  const u32 number = nearest_buffer(static_cast<const u8*>(address));
  const Buffer& buffer = launch->buffers[number];
  const i64 first = static_cast<const u8*>(address) - buffer.data;
  const auto refuse = [&](const std::string& why) {
    fail("%s %llu bytes at %lld of buffer %u, %s", verb, bytes, first, number, why.c_str());
  };
  if (first < 0 || first + bytes > buffer.bytes) refuse(text("outside its %llu", buffer.bytes));
  if (u64(address) & (alignment - 1)) refuse("which is misaligned");
  if (writes && !buffer.writers) refuse("which is an operand");

  const Warp& warp = own_warp();
  const u8 marks = writes ? kWritten | kWrittenByThisLaunch
                          : kReadByThisLaunch | (access == Access::kTma ? kReadByTma : kLoaded);
  u8 before = 0;
  for (u8 *at = buffer.history + first, *end = at + bytes; at < end; ++at) {
    before |= *at;
    *at |= marks;
  }
  if (launch->is_dependent && !warp.clock.knows(kPreviousKernelDone) &&
      before & (kWrittenByPreviousLaunch | (writes ? kReadByPreviousLaunch : 0))) {
    refuse("which the previous kernel uses, before griddepcontrol.wait");
  }
  // No kernel passes values through global memory, so any byte that two warps share is a race.
  for (u64 i = first; (writes || before & kWrittenByThisLaunch) && i < first + bytes; ++i) {
    if (const u32 other = buffer.writers[i]; other && other != warp.identity) {
      const u32 warps = warp.block->warp_count;
      refuse(text("which block %u warp %u also writes", (other - 1) / warps, (other - 1) % warps));
    }
    if (writes) buffer.writers[i] = warp.identity;
  }
}

void store_global(void* to, const void* from, u32 bytes) {
  access_global(to, bytes, bytes, Access::kStore);
  __builtin_memcpy(to, from, bytes);
}

// With -fsanitize=kernel-address, the compiler calls these before each access through a pointer.
#define MODEL_ACCESS_HOOKS(verb, access)                                                       \
  extern "C" {                                                                                 \
  void __asan_##verb##1_noabort(void* at) { check_pointer(at, 1, 1, access); }                 \
  void __asan_##verb##2_noabort(void* at) { check_pointer(at, 2, 2, access); }                 \
  void __asan_##verb##4_noabort(void* at) { check_pointer(at, 4, 4, access); }                 \
  void __asan_##verb##8_noabort(void* at) { check_pointer(at, 8, 8, access); }                 \
  void __asan_##verb##16_noabort(void* at) { check_pointer(at, 16, 16, access); }              \
  void __asan_##verb##N_noabort(void* at, long bytes) { check_pointer(at, bytes, 1, access); } \
  }

MODEL_ACCESS_HOOKS(load, Access::kLoad)
MODEL_ACCESS_HOOKS(store, Access::kStore)

}  // namespace model

void dotopt::wait_for_previous_kernel() {
  model::has_awaited_previous_kernel = true;
  model::own_warp().clock.learn(model::kPreviousKernelDone);
}
