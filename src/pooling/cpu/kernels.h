#pragma once

#include "cpu/isa.h"
#include "cpu/parallel.h"
#include "pooling/problems.h"
#include "pooling/sparse_problem.h"

namespace jaxops::cpu {

JAXOPS_DECLARE_KERNEL(void fold(const PoolProblem& problem, const Threads& threads))  // Every task but kScatter.
JAXOPS_DECLARE_KERNEL(void scatter(const PoolProblem& problem, const Threads& threads))
JAXOPS_DECLARE_KERNEL(bool suits_gather(const PoolProblem& problem))  // Which is then quicker than those two.
JAXOPS_DECLARE_KERNEL(void gather(const PoolProblem& problem, const Threads& threads))
JAXOPS_DECLARE_KERNEL(bool suits_runs(const PoolProblem& problem))  // Which is then the quickest.
JAXOPS_DECLARE_KERNEL(void pool_runs(const PoolProblem& problem, const Threads& threads))
JAXOPS_DECLARE_KERNEL(void unpool(const UnpoolProblem& problem, const Threads& threads))

// These two are built once, and call the kernels for the active instruction set.
void pool(const PoolProblem& problem, const Threads& threads);
void sparse_pool(const SparsePoolProblem& problem, const Threads& threads);

}  // namespace jaxops::cpu
