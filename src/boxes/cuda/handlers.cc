#include "boxes/cuda/kernels.h"
#include "boxes/nms_handler.h"

namespace jaxops::cuda {

static ffi::Error handle_nms(ffi::RemainingArgs operands, ffi::RemainingRets results, NmsOptions options,
                             cudaStream_t stream) {
  return guarded([&] {
    Buffers buffers{operands, results};
    nms(unpack_nms(buffers, options), scratch(buffers.result(5)), stream);
  });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cuda_nms, handle_nms, bind_nms().Ctx<ffi::PlatformStream<cudaStream_t>>(),
                              {ffi::Traits::kCmdBufferCompatible});

}  // namespace jaxops::cuda
