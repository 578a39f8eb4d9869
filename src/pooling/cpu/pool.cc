// The choice among the pooling kernels.
#include "pooling/cpu/kernels.h"

namespace jaxops::cpu {

void pool(const PoolProblem& problem, const Threads& threads) {
  auto kernel = problem.task == Task::kScatter ? JAXOPS_ACTIVE_KERNEL(scatter) : JAXOPS_ACTIVE_KERNEL(fold);
  if (JAXOPS_ACTIVE_KERNEL(suits_gather)(problem)) kernel = JAXOPS_ACTIVE_KERNEL(gather);
  if (JAXOPS_ACTIVE_KERNEL(suits_runs)(problem)) kernel = JAXOPS_ACTIVE_KERNEL(pool_runs);
  kernel(problem, threads);
}

}  // namespace jaxops::cpu
