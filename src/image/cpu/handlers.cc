#include "image/handlers.h"

#include "cpu/handler.h"
#include "image/cpu/kernels.h"

namespace jaxops::cpu {

static void handle_normalize(const Buffers& buffers, NormalizeOptions options, ffi::ThreadPool pool) {
  JAXOPS_ACTIVE_KERNEL(normalize)(unpack_normalize(buffers, options), Threads::of(pool), nullptr);
}

static void handle_resample(const Buffers& buffers, ResampleOptions options, ffi::ThreadPool pool) {
  JAXOPS_ACTIVE_KERNEL(resample)(unpack_resample(buffers, options), Threads::of(pool));
}

JAXOPS_DEFINE_HANDLER(jaxops_normalize_v1, bind_normalize(), unless_empty(handle_normalize));
JAXOPS_DEFINE_HANDLER(jaxops_resample_v1, bind_resample(), unless_empty(handle_resample));

}  // namespace jaxops::cpu
