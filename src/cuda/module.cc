// The CUDA extension: the table of FFI targets, and the architectures built.
#include <nanobind/nanobind.h>

#include "xla/ffi/api/c_api.h"

namespace nb = nanobind;

extern "C" XLA_FFI_Handler jaxops_cuda_nms, jaxops_cuda_soft_nms, jaxops_cuda_roi_align, jaxops_cuda_normalize,
    jaxops_cuda_resample, jaxops_cuda_pool, jaxops_cuda_unpool, jaxops_cuda_sparse_pool, jaxops_cuda_slice;

NB_MODULE(_cuda, module) {
  nb::dict targets;
  targets["jaxops_nms_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cuda_nms));
  targets["jaxops_soft_nms_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cuda_soft_nms));
  targets["jaxops_roi_align_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cuda_roi_align));
  targets["jaxops_normalize_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cuda_normalize));
  targets["jaxops_resample_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cuda_resample));
  targets["jaxops_pool_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cuda_pool));
  targets["jaxops_unpool_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cuda_unpool));
  targets["jaxops_sparse_pool_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cuda_sparse_pool));
  targets["jaxops_slice_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cuda_slice));
  module.attr("targets") = targets;

  module.attr("architectures") = nb::make_tuple(JAXOPS_ARCHITECTURES);
}
