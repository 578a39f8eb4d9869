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
    const PoolProblem problem = unpack_pool(buffers, options);
    auto kernel = problem.task == Task::kScatter ? JAXOPS_ACTIVE_KERNEL(scatter) : JAXOPS_ACTIVE_KERNEL(fold);
    if (JAXOPS_ACTIVE_KERNEL(suits_gather)(problem)) kernel = JAXOPS_ACTIVE_KERNEL(gather);
    kernel(problem, Threads::of(pool));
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

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cpu_pool, handle_pool, bind_pool().Ctx<ffi::ThreadPool>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cpu_unpool, handle_unpool, bind_unpool().Ctx<ffi::ThreadPool>());

}  // namespace jaxops::cpu
