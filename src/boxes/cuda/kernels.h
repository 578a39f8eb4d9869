#pragma once

#include "boxes/nms_problem.h"
#include "cuda/runtime.h"

namespace jaxops::cuda {

// `scratch` holds `scratch_bytes` for each image.
void nms(const NmsProblem& problem, char* scratch, int64_t scratch_bytes, cudaStream_t stream);

}  // namespace jaxops::cuda
