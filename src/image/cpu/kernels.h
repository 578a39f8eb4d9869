#pragma once

#include "cpu/isa.h"
#include "cpu/parallel.h"
#include "image/normalize_problem.h"
#include "image/resample_problem.h"

namespace jaxops::cpu {

JAXOPS_DECLARE_KERNEL(void normalize(const NormalizeProblem& problem, const Threads& threads))
JAXOPS_DECLARE_KERNEL(void resample(const ResampleProblem& problem, const Threads& threads))

}  // namespace jaxops::cpu
