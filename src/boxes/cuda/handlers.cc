#include "boxes/cuda/kernels.h"
#include "boxes/nms_handler.h"

namespace jaxops::cuda {

static ffi::Error handle_nms(ffi::RemainingArgs operands, NmsOptions options, ffi::ResultBuffer<ffi::S32> indices,
                             ffi::ResultBuffer<ffi::S32> counts, ffi::ResultBuffer<ffi::U8> scratch,
                             cudaStream_t stream) {
  return guarded([&] {
    auto shape = scratch->dimensions();
    nms(unpack_nms(operands, options, indices, counts), static_cast<char*>(scratch->untyped_data()),
        shape[shape.size() - 2] * shape.back(), stream);
  });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cuda_nms, handle_nms,
                              bind_nms()
                                  .Ret<ffi::Buffer<ffi::U8>>()  // scratch, a matrix for each image
                                  .Ctx<ffi::PlatformStream<cudaStream_t>>(),
                              {ffi::Traits::kCmdBufferCompatible});

}  // namespace jaxops::cuda
