#include "image/handlers.h"

#include "image/cuda/kernels.h"

namespace jaxops::cuda {

static ffi::Error handle_normalize(ffi::RemainingArgs operands, ffi::RemainingRets results, NormalizeOptions options,
                                   cudaStream_t stream) {
  return guarded([&] {
    Buffers buffers{operands, results};
    if (buffers.result(0).element_count() == 0) return;
    normalize(unpack_normalize(buffers, options), stream);
  });
}

static ffi::Error handle_resample(ffi::RemainingArgs operands, ffi::RemainingRets results, ResampleOptions options,
                                  cudaStream_t stream) {
  return guarded([&] {
    Buffers buffers{operands, results};
    if (buffers.result(0).element_count() == 0) return;
    resample(unpack_resample(buffers, options), scratch(buffers.result(1)), stream);
  });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cuda_normalize, handle_normalize,
                              bind_normalize().Ctx<ffi::PlatformStream<cudaStream_t>>(),
                              {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cuda_resample, handle_resample,
                              bind_resample().Ctx<ffi::PlatformStream<cudaStream_t>>(),
                              {ffi::Traits::kCmdBufferCompatible});

}  // namespace jaxops::cuda
