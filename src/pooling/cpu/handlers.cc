#include "pooling/handlers.h"

#include <cstring>

#include "cpu/handler.h"
#include "pooling/cpu/kernels.h"

namespace jaxops::cpu {

static void handle_pool(const Buffers& buffers, PoolOptions options, ffi::ThreadPool pool) {
  const ffi::AnyBuffer result = buffers.result(0);
  if (lacks_windows(buffers, options)) return void(std::memset(result.untyped_data(), 0, result.size_bytes()));
  cpu::pool(unpack_pool(buffers, options), Threads::of(pool));
}

static void handle_unpool(const Buffers& buffers, bool adjoint, ffi::ThreadPool pool) {
  JAXOPS_ACTIVE_KERNEL(unpool)(unpack_unpool(buffers, adjoint), Threads::of(pool));
}

static void handle_sparse_pool(const Buffers& buffers, PoolOptions options, ffi::Span<const int32_t> image,
                               ffi::ThreadPool pool) {
  sparse_pool(unpack_sparse_pool(buffers, options, image), Threads::of(pool));
}

JAXOPS_DEFINE_HANDLER(jaxops_pool_v1, bind_pool(), unless_empty(handle_pool));
JAXOPS_DEFINE_HANDLER(jaxops_unpool_v1, bind_unpool(), unless_empty(handle_unpool));
JAXOPS_DEFINE_HANDLER(jaxops_sparse_pool_v1, bind_sparse_pool(), unless_empty(handle_sparse_pool));

}  // namespace jaxops::cpu
