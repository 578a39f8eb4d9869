#include "boxes/cpu/kernels.h"
#include "boxes/nms_handler.h"
#include "boxes/roi_handler.h"
#include "cpu/handler.h"

namespace jaxops::cpu {

static void handle_nms(const Buffers& buffers, NmsOptions options, ffi::ThreadPool pool) {
  JAXOPS_ACTIVE_KERNEL(nms)(unpack_nms(buffers, options), Threads::of(pool));
}

static void handle_soft_nms(const Buffers& buffers, NmsOptions options, ffi::ThreadPool pool) {
  JAXOPS_ACTIVE_KERNEL(soft_nms)(unpack_soft_nms(buffers, options), Threads::of(pool));
}

static void handle_roi_align(const Buffers& buffers, RoiOptions options, ffi::ThreadPool pool) {
  JAXOPS_ACTIVE_KERNEL(roi_align)(unpack_roi_align(buffers, options), Threads::of(pool));
}

JAXOPS_DEFINE_HANDLER(jaxops_nms_v1, bind_nms(), handle_nms);
JAXOPS_DEFINE_HANDLER(jaxops_soft_nms_v1, bind_nms(), handle_soft_nms);
JAXOPS_DEFINE_HANDLER(jaxops_roi_align_v1, bind_roi_align(), handle_roi_align);

}  // namespace jaxops::cpu
