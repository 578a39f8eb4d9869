// The CPU extension: the table of FFI targets, and the choice of instruction set.
#include <nanobind/nanobind.h>

#include <algorithm>

#include "cpu/isa.h"
#include "xla/ffi/api/c_api.h"

namespace nb = nanobind;

namespace jaxops::cpu {

extern "C" XLA_FFI_Handler jaxops_cpu_nms, jaxops_cpu_soft_nms, jaxops_cpu_roi_align, jaxops_cpu_normalize,
    jaxops_cpu_resample, jaxops_cpu_pool, jaxops_cpu_unpool, jaxops_cpu_sparse_pool, jaxops_cpu_slice;

NB_MODULE(_cpu, module) {
  nb::dict targets;
  targets["jaxops_nms_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cpu_nms));
  targets["jaxops_soft_nms_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cpu_soft_nms));
  targets["jaxops_roi_align_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cpu_roi_align));
  targets["jaxops_normalize_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cpu_normalize));
  targets["jaxops_resample_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cpu_resample));
  targets["jaxops_pool_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cpu_pool));
  targets["jaxops_unpool_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cpu_unpool));
  targets["jaxops_sparse_pool_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cpu_sparse_pool));
  targets["jaxops_slice_v1"] = nb::capsule(reinterpret_cast<void*>(jaxops_cpu_slice));
  module.attr("targets") = targets;

  nb::enum_<Isa>(module, "Isa").value("baseline", Isa::baseline).value("avx2", Isa::avx2).value("avx512", Isa::avx512);
  module.def("active_isa", [] { return active_isa.load(); });
  module.def("cap_isa", [](Isa cap) { active_isa = std::min(cap, best_isa()); });
}

}  // namespace jaxops::cpu
