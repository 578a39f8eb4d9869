#include "pooling/handlers.h"

#include "cuda/handler.h"
#include "pooling/cuda/kernels.h"

namespace jaxops::cuda {

static void handle_pool(const Buffers& buffers, PoolOptions options, cudaStream_t stream) {
  const ffi::AnyBuffer result = buffers.result(0);
  if (lacks_windows(buffers, options))
    return check(cudaMemsetAsync(result.untyped_data(), 0, result.size_bytes(), stream));
  const PoolProblem problem = unpack_pool(buffers, options);
  has_long_windows(problem) ? pool_long_windows(problem, stream) : walk(problem, stream);
}

static void handle_unpool(const Buffers& buffers, bool adjoint, cudaStream_t stream) {
  unpool(unpack_unpool(buffers, adjoint), static_cast<int32_t*>(buffers.result(1).untyped_data()), stream);
}

static void handle_sparse_pool(const Buffers& buffers, PoolOptions options, ffi::Span<const int32_t> image,
                               cudaStream_t stream) {
  sparse_pool(unpack_sparse_pool(buffers, options, image), stream);
}

JAXOPS_DEFINE_HANDLER(jaxops_pool_v1, bind_pool(), unless_empty(handle_pool));
JAXOPS_DEFINE_HANDLER(jaxops_unpool_v1, bind_unpool(), unless_empty(handle_unpool));
JAXOPS_DEFINE_HANDLER(jaxops_sparse_pool_v1, bind_sparse_pool(), unless_empty(handle_sparse_pool));

}  // namespace jaxops::cuda
