// Reports of what a kernel did wrong.
#include <execinfo.h>

#include <cstdarg>
#include <cstdio>

#include "runtime/machine.h"

namespace model {
namespace {

std::string formatted(const char* format, va_list arguments) {
  char line[1024];
  vsnprintf(line, sizeof line, format, arguments);
  return line;
}

// The kernel's calls that led here, which compiler.py turns into lines of source.
std::string calls() {
  void* frames[64];
  std::string found;
  for (int i = 0, count = backtrace(frames, 64); i < count; ++i) {
    const char* call = static_cast<const char*>(frames[i]) - 1;
    if (call < launch->entry->image || call >= launch->entry->image_end) continue;
    found += text(" %#tx", call - launch->entry->image);
  }
  return found.empty() ? found : " <calls" + found + ">";
}

}  // namespace

std::string text(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const std::string result = formatted(format, arguments);
  va_end(arguments);
  return result;
}

std::string name(const Warp& warp) {
  return text("block %u warp %u", warp.block->number, warp.number);
}

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const std::string what = formatted(format, arguments);
  va_end(arguments);
  if (!running) throw Fault{what};
  throw Fault{name(own_warp()) + text(" lane %u ", running->lane) + what + calls()};
}

}  // namespace model

// The compiler calls these where C++ leaves the result open, so that a GPU's could differ.
extern "C" {
void __ubsan_handle_divrem_overflow() { model::fail("divides by zero"); }
void __ubsan_handle_out_of_bounds() { model::fail("indexes outside a local array"); }
void __ubsan_handle_shift_out_of_bounds() { model::fail("shifts by a whole word or more"); }
}
