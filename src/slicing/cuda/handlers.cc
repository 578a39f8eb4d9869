#include "slicing/handlers.h"

#include "cuda/handler.h"
#include "slicing/cuda/kernels.h"

namespace jaxops::cuda {

static void handle_slice(const Buffers& buffers, int64_t columns, bool adjoint, cudaStream_t stream) {
  const ffi::AnyBuffer result = buffers.result(0);
  const bool lacks_source = buffers.operand(0).element_count() == 0;
  if (adjoint || lacks_source) check(cudaMemsetAsync(result.untyped_data(), 0, result.size_bytes(), stream));
  if (lacks_source) return;
  const CsrProblem problem = unpack_slice(buffers, columns, adjoint);
  if (!is_csr(buffers)) {
    if (!adjoint || problem.type.bytes > 2) return slice_dense(problem, stream);
    return add_half_windows(problem, buffers.result(1).typed_data<float>(), stream);
  }
  void* sums = problem.type.bytes < 4 ? buffers.result(2).untyped_data() : nullptr;
  slice_csr(problem, {buffers.result(1).untyped_data(), sums}, stream);
}

JAXOPS_DEFINE_HANDLER(jaxops_slice_v1, bind_slice(), unless_empty(handle_slice));

}  // namespace jaxops::cuda
