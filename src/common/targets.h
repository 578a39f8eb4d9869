// The FFI targets, each of which has a handler on both back ends.
#pragma once

#include <nanobind/nanobind.h>

#include "xla/ffi/api/c_api.h"

// clang-format off
#define JAXOPS_FOR_EACH_TARGET(DO)                                  \
  DO(jaxops_nms_v1) DO(jaxops_soft_nms_v1) DO(jaxops_roi_align_v1)  \
  DO(jaxops_normalize_v1) DO(jaxops_resample_v1)                    \
  DO(jaxops_pool_v1) DO(jaxops_unpool_v1) DO(jaxops_sparse_pool_v1) \
  DO(jaxops_slice_v1)
// clang-format on

// Hidden, so that each extension finds its own.
#define JAXOPS_DECLARE_TARGET(name) extern "C" __attribute__((visibility("hidden"))) XLA_FFI_Handler name;
JAXOPS_FOR_EACH_TARGET(JAXOPS_DECLARE_TARGET)

namespace jaxops {

static nanobind::dict targets() {
  nanobind::dict handlers;
#define JAXOPS_ADD_TARGET(name) handlers[#name] = nanobind::capsule(reinterpret_cast<void*>(name));
  JAXOPS_FOR_EACH_TARGET(JAXOPS_ADD_TARGET)
  return handlers;
}

}  // namespace jaxops
