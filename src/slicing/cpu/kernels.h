#pragma once

#include "cpu/isa.h"
#include "cpu/parallel.h"
#include "slicing/problems.h"

namespace jaxops::cpu {

JAXOPS_DECLARE_KERNEL(void slice_dense(const SliceProblem& problem, const Threads& threads))
JAXOPS_DECLARE_KERNEL(void slice_csr(const CsrProblem& problem, const Threads& threads))

}  // namespace jaxops::cpu
