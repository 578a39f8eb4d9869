#include "boxes/cpu/kernels.h"
#include "boxes/nms_handler.h"
#include "boxes/roi_handler.h"

namespace jaxops::cpu {

static ffi::Error handle_nms(ffi::RemainingArgs operands, ffi::RemainingRets results, NmsOptions options,
                             ffi::ThreadPool pool) {
  return guarded([&] { JAXOPS_ACTIVE_KERNEL(nms)(unpack_nms({operands, results}, options), Threads::of(pool)); });
}

static ffi::Error handle_soft_nms(ffi::RemainingArgs operands, ffi::RemainingRets results, NmsOptions options,
                                  ffi::ThreadPool pool) {
  return guarded(
      [&] { JAXOPS_ACTIVE_KERNEL(soft_nms)(unpack_soft_nms({operands, results}, options), Threads::of(pool)); });
}

static ffi::Error handle_roi_align(ffi::RemainingArgs operands, ffi::RemainingRets results, RoiOptions options,
                                   ffi::ThreadPool pool) {
  return guarded(
      [&] { JAXOPS_ACTIVE_KERNEL(roi_align)(unpack_roi_align({operands, results}, options), Threads::of(pool)); });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cpu_nms, handle_nms, bind_nms().Ctx<ffi::ThreadPool>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cpu_soft_nms, handle_soft_nms, bind_nms().Ctx<ffi::ThreadPool>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cpu_roi_align, handle_roi_align, bind_roi_align().Ctx<ffi::ThreadPool>());

}  // namespace jaxops::cpu
