// How the runtime calls a kernel, whatever its parameters. Mirrored in compiler.py.
#pragma once

#include "types.cuh"

namespace model {

constexpr u32 kParameterAlignment = 64;  // each starts on a multiple of this

struct Entry {
  void (*call)(const u8* parameters);
  const char *image, *image_end;  // of the kernel's library, which holds its constants
  const u32* parameter_bytes;     // ends with a zero
};

template <auto kKernel>
struct EntryOf;

template <class... Parameters, void (*kKernel)(Parameters...)>
struct EntryOf<kKernel> {
  static constexpr u32 kBytes[] = {sizeof(Parameters)..., 0};

  template <class T>
  static const T* take(const u8*& next) {
    const u8* at = next;
    next += dotopt::ceil_div(sizeof(T), kParameterAlignment) * kParameterAlignment;
    return reinterpret_cast<const T*>(at);
  }

  // Only in braces are arguments evaluated in order.
  struct InOrder {
    explicit InOrder(const Parameters*... values) { kKernel(*values...); }
  };

  static void call(const u8* next) { InOrder{take<Parameters>(next)...}; }
};

}  // namespace model

// From the linker.
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];

#define MODEL_ENTRY(kernel)                                                         \
  extern "C" __attribute__((visibility("default"))) const model::Entry model_entry{ \
      model::EntryOf<kernel>::call, __ehdr_start, _end, model::EntryOf<kernel>::kBytes};
