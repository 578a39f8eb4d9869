#include "boxes/cuda/kernels.h"
#include "boxes/nms_handler.h"
#include "boxes/roi_handler.h"
#include "cuda/handler.h"

namespace jaxops::cuda {

static void handle_nms(const Buffers& buffers, NmsOptions options, cudaStream_t stream) {
  nms(unpack_nms(buffers, options), scratch(buffers.result(5)), stream);
}

static void handle_soft_nms(const Buffers& buffers, NmsOptions options, cudaStream_t stream) {
  soft_nms(unpack_soft_nms(buffers, options), scratch(buffers.result(6)), stream);
}

static void handle_roi_align(const Buffers& buffers, RoiOptions options, cudaStream_t stream) {
  const RoiProblem problem = unpack_roi_align(buffers, options);
  if (problem.items == 0 || problem.channels == 0 || (!problem.adjoint && problem.bins_per_item() == 0)) return;
  if (problem.adjoint && suits_tiles(problem)) return gather_tiles(problem, stream);
  if (problem.adjoint || !suits_lists(problem)) return align_directly(problem, stream);
  pool_from_lists(problem, buffers.results.size() > 1 ? scratch(buffers.result(1)) : Scratch{}, stream);
}

JAXOPS_DEFINE_HANDLER(jaxops_nms_v1, bind_nms(), handle_nms);
JAXOPS_DEFINE_HANDLER(jaxops_soft_nms_v1, bind_nms(), handle_soft_nms);
JAXOPS_DEFINE_HANDLER(jaxops_roi_align_v1, bind_roi_align(), handle_roi_align);

}  // namespace jaxops::cuda
