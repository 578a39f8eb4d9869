#pragma once

#include "cuda/runtime.h"
#include "slicing/problems.h"

namespace jaxops::cuda {

struct CsrScratch {
  void* long_lines;  // 20 bytes for each line, and 20 more.
  void* sums;        // Four bytes for each cell, if its values are narrower than that.
};

// An adjoint adds to its result, which the caller clears.
void slice_dense(const SliceProblem& problem, cudaStream_t stream);
// The dense adjoint of a half type. `sums` is scratch of the matrices' shape.
void add_half_windows(const SliceProblem& problem, float* sums, cudaStream_t stream);
void slice_csr(const CsrProblem& problem, CsrScratch scratch, cudaStream_t stream);

}  // namespace jaxops::cuda
