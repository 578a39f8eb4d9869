#include "image/handlers.h"

#include "image/cpu/kernels.h"

namespace jaxops::cpu {

static ffi::Error handle_normalize(ffi::RemainingArgs operands, ffi::RemainingRets results, NormalizeOptions options,
                                   ffi::ThreadPool pool) {
  return guarded([&] {
    Buffers buffers{operands, results};
    if (buffers.result(0).element_count() == 0) return;
    JAXOPS_ACTIVE_KERNEL(normalize)(unpack_normalize(buffers, options), Threads::of(pool));
  });
}

static ffi::Error handle_resample(ffi::RemainingArgs operands, ffi::RemainingRets results, ResampleOptions options,
                                  ffi::ThreadPool pool) {
  return guarded([&] {
    Buffers buffers{operands, results};
    if (buffers.result(0).element_count() == 0) return;
    JAXOPS_ACTIVE_KERNEL(resample)(unpack_resample(buffers, options), Threads::of(pool));
  });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cpu_normalize, handle_normalize, bind_normalize().Ctx<ffi::ThreadPool>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cpu_resample, handle_resample, bind_resample().Ctx<ffi::ThreadPool>());

}  // namespace jaxops::cpu
