#include "image/handlers.h"

#include "cuda/handler.h"
#include "image/cuda/kernels.h"

namespace jaxops::cuda {

static void handle_normalize(const Buffers& buffers, NormalizeOptions options, cudaStream_t stream) {
  normalize(unpack_normalize(buffers, options), stream);
}

static void handle_resample(const Buffers& buffers, ResampleOptions options, cudaStream_t stream) {
  const ResampleProblem problem = unpack_resample(buffers, options);
  if (problem.filter == Filter::kNearest && !problem.adjoint) return resample_nearest(problem, stream);
  resample(problem, scratch(buffers.result(1)), stream);
}

JAXOPS_DEFINE_HANDLER(jaxops_normalize_v1, bind_normalize(), unless_empty(handle_normalize));
JAXOPS_DEFINE_HANDLER(jaxops_resample_v1, bind_resample(), unless_empty(handle_resample));

}  // namespace jaxops::cuda
