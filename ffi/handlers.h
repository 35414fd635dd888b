// The stages of the custom call, as XLA FFI handlers.
#pragma once

#include "xla/ffi/api/ffi.h"

XLA_FFI_DECLARE_HANDLER_SYMBOL(DotoptPrepare);
XLA_FFI_DECLARE_HANDLER_SYMBOL(DotoptExecuteCuda);
XLA_FFI_DECLARE_HANDLER_SYMBOL(DotoptExecuteHip);
