#pragma once

#include "boxes/nms_problem.h"
#include "cuda/runtime.h"

namespace jaxops::cuda {

void nms(const NmsProblem& problem, Scratch scratch, cudaStream_t stream);

}  // namespace jaxops::cuda
