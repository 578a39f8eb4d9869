#pragma once

#include "cuda/runtime.h"
#include "pooling/problems.h"
#include "pooling/sparse_problem.h"

namespace jaxops::cuda {

// Whether a problem is for pool_long_windows. The rest are for walk.
bool has_long_windows(const PoolProblem& problem);

void pool_long_windows(const PoolProblem& problem, cudaStream_t stream);
void walk(const PoolProblem& problem, cudaStream_t stream);

// `winners` has room for an index for each cell.
void unpool(const UnpoolProblem& problem, int32_t* winners, cudaStream_t stream);

bool suits_tiles(const UnpoolProblem& problem);
void unpool_in_tiles(const UnpoolProblem& problem, cudaStream_t stream);

// For windows of at most 8 taps across, whose rows of the image hold at most 4,096 cells.
void sparse_pool(const SparsePoolProblem& problem, cudaStream_t stream);

}  // namespace jaxops::cuda
