#pragma once

#include "boxes/roi_problem.h"
#include "boxes/soft_problem.h"
#include "cpu/isa.h"
#include "cpu/parallel.h"

namespace jaxops::cpu {

JAXOPS_DECLARE_KERNEL(void nms(const NmsProblem& problem, const Threads& threads))
JAXOPS_DECLARE_KERNEL(void soft_nms(const SoftNmsProblem& problem, const Threads& threads))
JAXOPS_DECLARE_KERNEL(void roi_align(const RoiProblem& problem, const Threads& threads))

}  // namespace jaxops::cpu
