// The CUDA extension: the table of FFI targets, and the architectures built.
#include <nanobind/nanobind.h>

#include "xla/ffi/api/c_api.h"

namespace nb = nanobind;

extern "C" XLA_FFI_Handler jaxops_cuda_nms;

NB_MODULE(_cuda, module) {
  nb::dict targets;
  targets["jaxops_nms_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cuda_nms));
  module.attr("targets") = targets;

  module.attr("architectures") = nb::make_tuple(JAXOPS_ARCHITECTURES);
}
