// Lets XLA:CPU call the launcher's real handlers, by giving them what only XLA:GPU would.
#include <atomic>
#include <utility>

#include "xla/ffi/api/c_api.h"

extern "C" {

void* (*adapter_stream)(int device);
bool (*adapter_thread_is_untouched)();
XLA_FFI_Handler* adapter_real_prepare;
XLA_FFI_Handler* adapter_real_execute;
std::atomic<int> adapter_threads_left_changed;
int adapter_device;

// XLA:CPU has no prepare stage, but instantiates every call before it runs any.
XLA_FFI_Error* adapter_instantiate(XLA_FFI_CallFrame* frame) {
  auto stage = std::exchange(frame->stage, XLA_FFI_ExecutionStage_PREPARE);
  XLA_FFI_Error* error = adapter_real_prepare(frame);
  frame->stage = stage;
  return error;
}

XLA_FFI_Error* adapter_execute(XLA_FFI_CallFrame* frame) {
  if (!frame->ctx) return adapter_real_execute(frame);  // XLA is asking for metadata.
  XLA_FFI_Api api = *frame->api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* args) -> XLA_FFI_Error* {
    args->stream = adapter_stream(adapter_device);
    return nullptr;
  };
  XLA_FFI_CallFrame with_stream = *frame;
  with_stream.api = &api;
  XLA_FFI_Error* error = adapter_real_execute(&with_stream);
  adapter_threads_left_changed += !adapter_thread_is_untouched();
  return error;
}

}  // extern "C"
