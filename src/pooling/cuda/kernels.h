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

inline constexpr int32_t kNobody = -1;  // The winner of a cell that no index names.

// After kAttempted, the work is done if the first word of the scratch ends up below kNobody.
enum class TileOutcome { kDone, kAttempted, kDeclined };
TileOutcome unpool_in_tiles(const UnpoolProblem& problem, int32_t* scratch, cudaStream_t stream);

// For windows of at most 8 taps across, whose rows of the image hold at most 4,096 cells.
void sparse_pool(const SparsePoolProblem& problem, cudaStream_t stream);

}  // namespace jaxops::cuda
