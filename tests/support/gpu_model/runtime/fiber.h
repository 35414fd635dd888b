// A stack, and a place to go on from. Only a fiber's first run makes a system call.
#pragma once

#include <ucontext.h>

#include <cstddef>

namespace model {

class Fiber {
 public:
  // Runs until the fiber suspends itself. `body` is for the first time, and must never return.
  [[gnu::noinline]] void resume(void (*body)(), char* stack, size_t stack_bytes) {
    if (__builtin_setjmp(outside_)) return;
    if (has_started_) jump(inside_);
    has_started_ = true;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = stack_bytes};
    context.uc_link = nullptr;
    makecontext(&context, body, 0);
    setcontext(&context);
  }

  [[gnu::noinline]] void suspend() {
    if (!__builtin_setjmp(inside_)) jump(outside_);
  }

 private:
  // The built-in must not be in the same function as its __builtin_setjmp.
  [[gnu::noinline, noreturn]] static void jump(void** to) { __builtin_longjmp(to, 1); }

  static inline void* outside_[5];
  void* inside_[5];
  bool has_started_ = false;
};

}  // namespace model
