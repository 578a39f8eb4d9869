#include "pooling/handlers.h"

#include "pooling/cuda/kernels.h"

namespace jaxops::cuda {

static ffi::Error handle_pool(ffi::RemainingArgs operands, ffi::RemainingRets results, PoolOptions options,
                              cudaStream_t stream) {
  return guarded([&] {
    Buffers buffers{operands, results};
    const ffi::AnyBuffer result = buffers.result(0);
    if (result.element_count() == 0) return;
    if (lacks_windows(buffers, options)) {
      return check(cudaMemsetAsync(result.untyped_data(), 0, result.size_bytes(), stream));
    }
    const PoolProblem problem = unpack_pool(buffers, options);
    has_long_windows(problem) ? pool_long_windows(problem, stream) : walk(problem, stream);
  });
}

static ffi::Error handle_unpool(ffi::RemainingArgs operands, ffi::RemainingRets results, bool adjoint,
                                cudaStream_t stream) {
  return guarded([&] {
    Buffers buffers{operands, results};
    if (buffers.result(0).element_count() == 0) return;
    unpool(unpack_unpool(buffers, adjoint), static_cast<int32_t*>(buffers.result(1).untyped_data()), stream);
  });
}

static ffi::Error handle_sparse_pool(ffi::RemainingArgs operands, ffi::RemainingRets results, PoolOptions options,
                                     ffi::Span<const int32_t> image, cudaStream_t stream) {
  return guarded([&] {
    Buffers buffers{operands, results};
    if (buffers.result(0).element_count() == 0) return;
    sparse_pool(unpack_sparse_pool(buffers, options, image), stream);
  });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cuda_sparse_pool, handle_sparse_pool,
                              bind_sparse_pool().Ctx<ffi::PlatformStream<cudaStream_t>>(),
                              {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cuda_pool, handle_pool, bind_pool().Ctx<ffi::PlatformStream<cudaStream_t>>(),
                              {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cuda_unpool, handle_unpool, bind_unpool().Ctx<ffi::PlatformStream<cudaStream_t>>(),
                              {ffi::Traits::kCmdBufferCompatible});

}  // namespace jaxops::cuda
