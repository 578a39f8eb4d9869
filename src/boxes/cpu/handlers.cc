#include "boxes/cpu/kernels.h"
#include "boxes/nms_handler.h"

namespace jaxops::cpu {

static ffi::Error handle_nms(ffi::RemainingArgs operands, NmsOptions options, ffi::ResultBuffer<ffi::S32> indices,
                             ffi::ResultBuffer<ffi::S32> counts, ffi::ThreadPool pool) {
  return guarded([&] { JAXOPS_ACTIVE_KERNEL(nms)(unpack_nms(operands, options, indices, counts), Threads::of(pool)); });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cpu_nms, handle_nms, bind_nms().Ctx<ffi::ThreadPool>());

}  // namespace jaxops::cpu
