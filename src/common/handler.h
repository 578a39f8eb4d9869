// What every FFI handler needs to unpack XLA's buffers and report errors.
#pragma once

#include <cstdint>
#include <functional>
#include <new>
#include <numeric>
#include <stdexcept>

#include "common/batched.h"
#include "common/pixels.h"
#include "xla/ffi/api/ffi.h"

namespace jaxops {

namespace ffi = xla::ffi;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

struct Buffers {
  ffi::RemainingArgs operands;
  ffi::RemainingRets results;

  ffi::AnyBuffer operand(size_t i) const {
    require(i < operands.size(), "the call lacks an operand");
    return operands.get<ffi::AnyBuffer>(i).value();
  }

  ffi::AnyBuffer result(size_t i) const {
    require(i < results.size(), "the call lacks a result");
    return *results.get<ffi::AnyBuffer>(i).value();
  }
};

// A handler that calls body(buffers, attributes..., context), and turns what that throws into XLA's errors.
auto guarded(auto body) {
  return [body](ffi::RemainingArgs operands, ffi::RemainingRets results, auto... rest) -> ffi::Error {
    try {
      body(Buffers{operands, results}, rest...);
      return ffi::Error::Success();
    } catch (const std::invalid_argument& error) {
      return ffi::Error::InvalidArgument(error.what());
    } catch (const std::bad_alloc&) {
      return {ffi::ErrorCode::kResourceExhausted, "jaxops ran out of memory"};
    } catch (const std::exception& error) {
      return ffi::Error::Internal(error.what());
    }
  };
}

// A body that does nothing if the first result is empty.
auto unless_empty(auto body) {
  return [body](const Buffers& buffers, auto... rest) {
    if (buffers.result(0).element_count()) body(buffers, rest...);
  };
}

// Working memory: a result that holds a matrix for each batch item.
inline Scratch scratch(const ffi::AnyBuffer& buffer) {
  require(buffer.dimensions().size() >= 2, "scratch must be a matrix");
  auto matrix = buffer.dimensions().last(2);
  return {static_cast<char*>(buffer.untyped_data()),
          matrix[0] * matrix[1] * static_cast<int64_t>(ffi::ByteWidth(buffer.element_type()))};
}

inline StoredType stored_type(const ffi::AnyBuffer& buffer) {
  switch (buffer.element_type()) {
    case ffi::U8:
      return StoredType::kUint8;
    case ffi::S8:
      return StoredType::kInt8;
    case ffi::U16:
      return StoredType::kUint16;
    case ffi::S16:
      return StoredType::kInt16;
    case ffi::S32:
      return StoredType::kInt32;
    case ffi::F16:
      return StoredType::kFloat16;
    case ffi::BF16:
      return StoredType::kBFloat16;
    case ffi::F32:
      return StoredType::kFloat32;
    case ffi::F64:
      return StoredType::kFloat64;
    default:
      throw std::invalid_argument("no kernel reads or writes this type");
  }
}

inline int64_t product(ffi::Span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

// Each leading axis of `buffer` has the size that it has in `batch`, or size 1.
inline Batched batched(const ffi::AnyBuffer& buffer, ffi::Span<const int64_t> batch) {
  auto shape = buffer.dimensions();
  require(shape.size() >= batch.size(), "an operand lacks batch axes");
  int64_t stride = ffi::ByteWidth(buffer.element_type()), period = 1;
  for (size_t axis = batch.size(); axis < shape.size(); ++axis) stride *= shape[axis];

  Batched operand{static_cast<const char*>(buffer.untyped_data())};
  bool in_run = false;
  for (size_t axis = batch.size(); axis-- > 0;) {
    require(shape[axis] == batch[axis] || shape[axis] == 1, "an operand does not broadcast to the batch");
    if (batch[axis] == 1) continue;
    if (shape[axis] != 1 && !in_run) {
      require(operand.run_count < Batched::kMaxRuns, "an operand broadcasts over too many axes");
      operand.runs[operand.run_count++] = {period, 1, stride};
    }
    in_run = shape[axis] != 1;
    if (in_run) operand.runs[operand.run_count - 1].size *= shape[axis];
    period *= batch[axis];
    stride *= shape[axis];
  }
  return operand;
}

}  // namespace jaxops
