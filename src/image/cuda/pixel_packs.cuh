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

template <class Real, class Pixel, int kWidth>
__device__ Pack<Real, kWidth> to_reals(Pack<Pixel, kWidth> pixels) {
  Pack<Real, kWidth> reals;
  for (int i = 0; i < kWidth; ++i) reals[i] = to_real<Real>(pixels[i]);
  return reals;
}

template <class Pixel, class Real, int kWidth>
__device__ Pack<Pixel, kWidth> from_reals(Pack<Real, kWidth> reals) {
  Pack<Pixel, kWidth> pixels;
  for (int i = 0; i < kWidth; ++i) pixels[i] = from_real<Pixel>(reals[i]);
  return pixels;
}

}  // namespace jaxops::cuda
