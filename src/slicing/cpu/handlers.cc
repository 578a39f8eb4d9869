#include "slicing/handlers.h"

#include <cstring>

#include "slicing/cpu/kernels.h"

namespace jaxops::cpu {

static ffi::Error handle_slice(ffi::RemainingArgs operands, ffi::RemainingRets results, int64_t columns, bool adjoint,
                               ffi::ThreadPool pool) {
  return guarded([&] {
    Buffers buffers{operands, results};
    const ffi::AnyBuffer result = buffers.result(0);
    if (result.element_count() == 0) return;
    if (buffers.operand(0).element_count() == 0)
      return void(std::memset(result.untyped_data(), 0, result.size_bytes()));
    const CsrProblem problem = unpack_slice(buffers, columns, adjoint);
    is_csr(buffers) ? JAXOPS_ACTIVE_KERNEL(slice_csr)(problem, Threads::of(pool))
                    : JAXOPS_ACTIVE_KERNEL(slice_dense)(problem, Threads::of(pool));
  });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxops_cpu_slice, handle_slice, bind_slice().Ctx<ffi::ThreadPool>());

}  // namespace jaxops::cpu
