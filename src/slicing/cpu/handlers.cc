#include "slicing/handlers.h"

#include <cstring>

#include "cpu/handler.h"
#include "slicing/cpu/kernels.h"

namespace jaxops::cpu {

static void handle_slice(const Buffers& buffers, int64_t columns, bool adjoint, ffi::ThreadPool pool) {
  const ffi::AnyBuffer result = buffers.result(0);
  if (buffers.operand(0).element_count() == 0) return void(std::memset(result.untyped_data(), 0, result.size_bytes()));
  const CsrProblem problem = unpack_slice(buffers, columns, adjoint);
  is_csr(buffers) ? JAXOPS_ACTIVE_KERNEL(slice_csr)(problem, Threads::of(pool))
                  : JAXOPS_ACTIVE_KERNEL(slice_dense)(problem, Threads::of(pool));
}

JAXOPS_DEFINE_HANDLER(jaxops_slice_v1, bind_slice(), unless_empty(handle_slice));

}  // namespace jaxops::cpu
