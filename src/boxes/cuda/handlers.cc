#include "boxes/cuda/kernels.h"
#include "boxes/nms_handler.h"

namespace jaxops::cuda {

static ffi::Error handle_nms(ffi::RemainingArgs operands, ffi::RemainingRets results, NmsOptions options,
                             cudaStream_t stream) {
  return guarded([&] {
    require(results.size() == 6, "NMS on CUDA needs scratch");
    ffi::AnyBuffer scratch = *results.get<ffi::AnyBuffer>(5).value();
    auto matrix = scratch.dimensions().last(2);
    nms(unpack_nms(operands, results, options), static_cast<char*>(scratch.untyped_data()), matrix[0] * matrix[1],
        stream);
  });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cuda_nms, handle_nms, bind_nms().Ctx<ffi::PlatformStream<cudaStream_t>>(),
                              {ffi::Traits::kCmdBufferCompatible});

}  // namespace jaxops::cuda
