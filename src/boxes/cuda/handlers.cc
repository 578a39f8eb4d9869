#include "boxes/cuda/kernels.h"
#include "boxes/nms_handler.h"
#include "boxes/roi_handler.h"

namespace jaxops::cuda {

static ffi::Error handle_nms(ffi::RemainingArgs operands, ffi::RemainingRets results, NmsOptions options,
                             cudaStream_t stream) {
  return guarded([&] {
    Buffers buffers{operands, results};
    nms(unpack_nms(buffers, options), scratch(buffers.result(5)), stream);
  });
}

static ffi::Error handle_soft_nms(ffi::RemainingArgs operands, ffi::RemainingRets results, NmsOptions options,
                                  cudaStream_t stream) {
  return guarded([&] {
    Buffers buffers{operands, results};
    soft_nms(unpack_soft_nms(buffers, options), scratch(buffers.result(6)), stream);
  });
}

static ffi::Error handle_roi_align(ffi::RemainingArgs operands, ffi::RemainingRets results, RoiOptions options,
                                   cudaStream_t stream) {
  return guarded([&] {
    Buffers buffers{operands, results};
    const RoiProblem problem = unpack_roi_align(buffers, options);
    if (problem.items == 0 || problem.channels == 0 || (!problem.adjoint && problem.bins_per_item() == 0)) return;
    if (problem.adjoint && suits_tiles(problem)) return gather_tiles(problem, stream);
    if (problem.adjoint || !suits_lists(problem)) return align_directly(problem, stream);
    pool_from_lists(problem, results.size() > 1 ? scratch(buffers.result(1)) : Scratch{}, stream);
  });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cuda_nms, handle_nms, bind_nms().Ctx<ffi::PlatformStream<cudaStream_t>>(),
                              {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cuda_soft_nms, handle_soft_nms,
                              bind_nms().Ctx<ffi::PlatformStream<cudaStream_t>>(), {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cuda_roi_align, handle_roi_align,
                              bind_roi_align().Ctx<ffi::PlatformStream<cudaStream_t>>(),
                              {ffi::Traits::kCmdBufferCompatible});

}  // namespace jaxops::cuda
