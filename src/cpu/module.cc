// The CPU extension: the table of FFI targets, and the choice of instruction set.
#include <nanobind/nanobind.h>

#include <algorithm>

#include "common/targets.h"
#include "cpu/isa.h"

namespace nb = nanobind;

namespace jaxops::cpu {

NB_MODULE(_cpu, module) {
  module.attr("targets") = targets();

  nb::enum_<Isa>(module, "Isa").value("baseline", Isa::baseline).value("avx2", Isa::avx2).value("avx512", Isa::avx512);
  module.def("active_isa", [] { return active_isa.load(); });
  module.def("cap_isa", [](Isa cap) { active_isa = std::min(cap, best_isa()); });
}

}  // namespace jaxops::cpu
