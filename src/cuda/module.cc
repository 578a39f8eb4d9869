// The CUDA extension: the table of FFI targets, and the architectures built.
#include <nanobind/nanobind.h>

#include "common/targets.h"

NB_MODULE(_cuda, module) {
  module.attr("targets") = jaxops::targets();
  module.attr("architectures") = nanobind::make_tuple(JAXOPS_ARCHITECTURES);
}
