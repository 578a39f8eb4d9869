// The signature of the target jaxops_slice_v1, which the CPU and CUDA handlers share.
#pragma once

#include "common/handler.h"
#include "slicing/problems.h"

namespace jaxops {

inline ValueType value_type(const ffi::AnyBuffer& buffer) {
  const int bytes = ffi::ByteWidth(buffer.element_type());
  switch (buffer.element_type()) {
    case ffi::PRED:
      return {ValueType::kBool, bytes};
    case ffi::BF16:
      return {ValueType::kBFloat, bytes};
    case ffi::F16:
    case ffi::F32:
    case ffi::F64:
      return {ValueType::kFloat, bytes};
    case ffi::C64:
    case ffi::C128:
      return {ValueType::kComplex, bytes};
    default:
      return {ValueType::kInteger, bytes};
  }
}

inline BatchedIntegers integers(const ffi::AnyBuffer& buffer, ffi::Span<const int64_t> batch) {
  require(buffer.element_type() == ffi::S32 || buffer.element_type() == ffi::S64, "expected int32 or int64");
  return {batched(buffer, batch), buffer.element_type() == ffi::S64};
}

// Operands: the matrices' values, or for the adjoint the windows; indices and pointers, for CSR; then positions, as
// (..., *queries, coordinates). Results: the other of those two; then scratch, on CUDA. The windows are
// (..., *queries, height, width), or lack the height if a position is only a row. A dense matrix ignores `columns`.
inline auto bind_slice() {
  return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attr<int64_t>("columns").Attr<bool>("adjoint");
}

inline bool is_csr(const Buffers& buffers) { return buffers.operands.size() == 4; }

inline CsrProblem unpack_csr(const SliceProblem& slice, const Buffers& buffers, ffi::Span<const int64_t> batch) {
  const ffi::AnyBuffer indices = buffers.operand(1), pointers = buffers.operand(2);
  return {slice, integers(indices, batch), integers(pointers, batch), indices.dimensions().back()};
}

// For dense matrices, only the SliceProblem within is filled in.
inline CsrProblem unpack_slice(const Buffers& buffers, int64_t columns, bool adjoint) {
  const ffi::AnyBuffer values = adjoint ? buffers.result(0) : buffers.operand(0);
  const ffi::AnyBuffer cells = adjoint ? buffers.operand(0) : buffers.result(0);
  const ffi::AnyBuffer positions = buffers.operand(buffers.operands.size() - 1);
  const auto matrix = values.dimensions(), shape = cells.dimensions(), queries = positions.dimensions();
  const size_t matrix_rank = is_csr(buffers) ? 1 : 2, batch_rank = matrix.size() - matrix_rank;
  require(matrix.size() >= matrix_rank && queries.size() > batch_rank, "slicing lacks axes");
  const int coordinates = queries.back();
  require(coordinates >= 1 && coordinates <= 2 && shape.size() == queries.size() - 1 + coordinates,
          "the windows do not match their positions");

  const auto batch = shape.first(batch_rank);
  const int64_t per_item = product(queries.last(queries.size() - batch_rank)) / coordinates;
  const int64_t height = coordinates == 2 ? shape.last(2)[0] : 1;
  const Windows windows{.rows = is_csr(buffers) ? buffers.operand(2).dimensions().back() - 1 : matrix[batch_rank],
                        .columns = is_csr(buffers) ? columns : matrix.back(),
                        .positions = integers(positions, batch),
                        .coordinates = coordinates,
                        .per_item = Radix(per_item),
                        .height = Radix(height),
                        .width = shape.back(),
                        .first_line = 0,
                        .lines = product(batch) * per_item * height};
  const SliceProblem slice{windows, batched(values, batch), cells.untyped_data(), value_type(values), adjoint};
  return is_csr(buffers) ? unpack_csr(slice, buffers, batch) : CsrProblem{slice, {}, {}, 0};
}

}  // namespace jaxops
