#pragma once

#include "boxes/nms_problem.h"
#include "cpu/isa.h"
#include "cpu/parallel.h"

namespace jaxops::cpu {

JAXOPS_DECLARE_KERNEL(void nms(const NmsProblem& problem, const Threads& threads))

}  // namespace jaxops::cpu
