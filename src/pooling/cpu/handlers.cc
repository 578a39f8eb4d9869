#include "pooling/handlers.h"

#include <cstring>

#include "pooling/cpu/kernels.h"

namespace jaxops::cpu {

static ffi::Error handle_pool(ffi::RemainingArgs operands, ffi::RemainingRets results, PoolOptions options,
                              ffi::ThreadPool pool) {
  return guarded([&] {
    Buffers buffers{operands, results};
    const ffi::AnyBuffer result = buffers.result(0);
    if (result.element_count() == 0) return;
    if (lacks_windows(buffers, options)) return void(std::memset(result.untyped_data(), 0, result.size_bytes()));
    cpu::pool(unpack_pool(buffers, options), Threads::of(pool));
  });
}

static ffi::Error handle_unpool(ffi::RemainingArgs operands, ffi::RemainingRets results, bool adjoint,
                                ffi::ThreadPool pool) {
  return guarded([&] {
    Buffers buffers{operands, results};
    if (buffers.result(0).element_count() == 0) return;
    JAXOPS_ACTIVE_KERNEL(unpool)(unpack_unpool(buffers, adjoint), Threads::of(pool));
  });
}

static ffi::Error handle_sparse_pool(ffi::RemainingArgs operands, ffi::RemainingRets results, PoolOptions options,
                                     ffi::Span<const int32_t> image, ffi::ThreadPool pool) {
  return guarded([&] {
    Buffers buffers{operands, results};
    if (buffers.result(0).element_count() == 0) return;
    sparse_pool(unpack_sparse_pool(buffers, options, image), Threads::of(pool));
  });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cpu_sparse_pool, handle_sparse_pool, bind_sparse_pool().Ctx<ffi::ThreadPool>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cpu_pool, handle_pool, bind_pool().Ctx<ffi::ThreadPool>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cpu_unpool, handle_unpool, bind_unpool().Ctx<ffi::ThreadPool>());

}  // namespace jaxops::cpu
