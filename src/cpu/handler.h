// How a CPU handler is defined.
#pragma once

#include "common/handler.h"

// The body takes Buffers, the binding's attributes, and XLA's thread pool.
#define JAXOPS_DEFINE_HANDLER(target, binding, body) \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(target, guarded(body), binding.Ctx<ffi::ThreadPool>())
