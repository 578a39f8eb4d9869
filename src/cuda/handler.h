// How a CUDA handler is defined.
#pragma once

#include "common/handler.h"
#include "cuda/runtime.h"

// The body takes Buffers, the binding's attributes, and XLA's stream. A CUDA graph must be able to capture it.
#define JAXOPS_DEFINE_HANDLER(target, binding, body)                                                     \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(target, guarded(body), binding.Ctx<ffi::PlatformStream<cudaStream_t>>(), \
                                {ffi::Traits::kCmdBufferCompatible})
