#pragma once

#include "boxes/roi_problem.h"
#include "boxes/soft_problem.h"
#include "cuda/runtime.h"

namespace jaxops::cuda {

void nms(const NmsProblem& problem, Scratch scratch, cudaStream_t stream);
void soft_nms(const SoftNmsProblem& problem, Scratch scratch, cudaStream_t stream);

// RoI align has a kernel for any problem, in both directions, and a faster one for most problems in each.
void align_directly(const RoiProblem& problem, cudaStream_t stream);

bool suits_lists(const RoiProblem& problem);
void pool_from_lists(const RoiProblem& problem, Scratch scratch, cudaStream_t stream);

bool suits_tiles(const RoiProblem& problem);
void gather_tiles(const RoiProblem& problem, cudaStream_t stream);

}  // namespace jaxops::cuda
