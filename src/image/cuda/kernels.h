#pragma once

#include "cuda/runtime.h"
#include "image/normalize_problem.h"
#include "image/resample_problem.h"

namespace jaxops::cuda {

void normalize(const NormalizeProblem& problem, cudaStream_t stream);
void normalize_and_transpose(const NormalizeProblem& problem, cudaStream_t stream);
void resample(const ResampleProblem& problem, Scratch scratch, cudaStream_t stream);
void resample_nearest(const ResampleProblem& problem, cudaStream_t stream);

}  // namespace jaxops::cuda
