#include "boxes/cpu/kernels.h"
#include "boxes/nms_handler.h"

namespace jaxops::cpu {

static ffi::Error handle_nms(ffi::RemainingArgs operands, ffi::RemainingRets results, NmsOptions options,
                             ffi::ThreadPool pool) {
  return guarded([&] { JAXOPS_ACTIVE_KERNEL(nms)(unpack_nms({operands, results}, options), Threads::of(pool)); });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cpu_nms, handle_nms, bind_nms().Ctx<ffi::ThreadPool>());

}  // namespace jaxops::cpu
