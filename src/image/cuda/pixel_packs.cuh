// Packs of pixels, for the normalization kernels.
#pragma once

#include "cuda/access.cuh"
#include "image/normalize_problem.h"

namespace jaxops::cuda {

inline constexpr int kPackValues = 4;

// Whether every run of `values` values, from the start of either buffer, starts on a whole pack.
inline bool packs_fit(const NormalizeProblem& problem, int64_t values) {
  return values % kPackValues == 0 && Pack<char, 16>::fits(problem.source.data) &&
         Pack<char, 16>::fits(static_cast<char*>(problem.result));
}

}  // namespace jaxops::cuda
