#pragma once

#include "cpu/isa.h"
#include "cpu/parallel.h"
#include "pooling/problems.h"

namespace jaxops::cpu {

JAXOPS_DECLARE_KERNEL(void fold(const PoolProblem& problem, const Threads& threads))  // Every task but kScatter.
JAXOPS_DECLARE_KERNEL(void scatter(const PoolProblem& problem, const Threads& threads))
JAXOPS_DECLARE_KERNEL(void unpool(const UnpoolProblem& problem, const Threads& threads))

}  // namespace jaxops::cpu
