#include "slicing/handlers.h"

#include "slicing/cuda/kernels.h"

namespace jaxops::cuda {

static ffi::Error handle_slice(ffi::RemainingArgs operands, ffi::RemainingRets results, int64_t columns, bool adjoint,
                               cudaStream_t stream) {
  return guarded([&] {
    Buffers buffers{operands, results};
    const ffi::AnyBuffer result = buffers.result(0);
    if (result.element_count() == 0) return;
    const bool lacks_source = buffers.operand(0).element_count() == 0;
    if (adjoint || lacks_source) check(cudaMemsetAsync(result.untyped_data(), 0, result.size_bytes(), stream));
    if (lacks_source) return;
    const CsrProblem problem = unpack_slice(buffers, columns, adjoint);
    if (!is_csr(buffers)) return slice_dense(problem, stream);
    void* sums = problem.type.bytes < 4 ? buffers.result(2).untyped_data() : nullptr;
    slice_csr(problem, {buffers.result(1).untyped_data(), sums}, stream);
  });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cuda_slice, handle_slice, bind_slice().Ctx<ffi::PlatformStream<cudaStream_t>>(),
                              {ffi::Traits::kCmdBufferCompatible});

}  // namespace jaxops::cuda
