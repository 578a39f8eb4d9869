// The signatures of the targets jaxops_normalize_v1 and jaxops_resample_v1, which the CPU and CUDA handlers share.
#pragma once

#include "common/handler.h"
#include "image/normalize_problem.h"
#include "image/resample_problem.h"

namespace jaxops {

struct NormalizeOptions {
  bool planar_source, planar_result, divide_by_255;
};

struct ResampleOptions {
  int32_t radius;
  bool antialias, adjoint, planar_result, divide_by_255, copy;
};

}  // namespace jaxops

XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(jaxops::NormalizeOptions, StructMember<bool>("planar_source"),
                                      StructMember<bool>("planar_result"), StructMember<bool>("divide_by_255"));
XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(jaxops::ResampleOptions, StructMember<int32_t>("radius"),
                                      StructMember<bool>("antialias"), StructMember<bool>("adjoint"),
                                      StructMember<bool>("planar_result"), StructMember<bool>("divide_by_255"),
                                      StructMember<bool>("copy"));

namespace jaxops {

struct ImageShape {
  ffi::Span<const int64_t> batch;
  int64_t height, width, channels;

  int64_t images() const { return product(batch); }
};

inline ImageShape image_shape(const ffi::AnyBuffer& buffer, bool planar) {
  auto shape = buffer.dimensions();
  require(shape.size() >= 3, "an image needs three axes");
  auto image = shape.last(3);
  return {shape.first(shape.size() - 3), image[planar], image[planar + 1], image[planar ? 0 : 2]};
}

inline PerChannel per_channel(const ffi::AnyBuffer& buffer, const ImageShape& shape) {
  require(buffer.dimensions().size() == shape.batch.size() + 1, "a statistic must be a vector");
  int64_t length = buffer.dimensions().back();
  require(length == 1 || length == shape.channels, "a statistic needs one value, or one for each channel");
  return {batched(buffer, shape.batch), length != 1};
}

// Operands: images, mean, std. Result: images.
inline auto bind_normalize() { return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs<NormalizeOptions>(); }

inline NormalizeProblem unpack_normalize(const Buffers& buffers, const NormalizeOptions& options) {
  ffi::AnyBuffer source = buffers.operand(0), result = buffers.result(0);
  ImageShape shape = image_shape(result, options.planar_result);
  return {.images = shape.images(),
          .pixels = shape.height * shape.width,
          .channels = shape.channels,
          .source = batched(source, shape.batch),
          .mean = per_channel(buffers.operand(1), shape),
          .std = per_channel(buffers.operand(2), shape),
          .result = result.untyped_data(),
          .source_type = stored_type(source),
          .result_type = stored_type(result),
          .planar_source = options.planar_source && shape.channels > 1,
          .planar_result = options.planar_result && shape.channels > 1,
          .divide_by_255 = options.divide_by_255};
}

// Operands: images, source_region, result_region, flip, fill, mean, std. Results: images; then scratch, on CUDA,
// unless it only reads the nearest pixels.
inline auto bind_resample() { return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs<ResampleOptions>(); }

inline ResampleProblem unpack_resample(const Buffers& buffers, const ResampleOptions& options) {
  ffi::AnyBuffer source = buffers.operand(0), result = buffers.result(0);
  ImageShape from = image_shape(source, false), to = image_shape(result, options.planar_result);
  for (const ImageShape& shape : {from, to}) {
    require(shape.height <= 1 << 20 && shape.width <= 1 << 20 && shape.width * shape.channels <= 1 << 27,
            "resizing takes sides of at most 2^20 pixels, and rows of at most 2^27 values");
  }
  return {.images = to.images(),
          .source_size = {static_cast<int32_t>(from.width), static_cast<int32_t>(from.height)},
          .result_size = {static_cast<int32_t>(to.width), static_cast<int32_t>(to.height)},
          .channels = static_cast<int32_t>(to.channels),
          .source = batched(source, to.batch),
          .source_region = batched(buffers.operand(1), to.batch),
          .result_region = batched(buffers.operand(2), to.batch),
          .flip = batched(buffers.operand(3), to.batch),
          .fill = per_channel(buffers.operand(4), to),
          .mean = per_channel(buffers.operand(5), to),
          .std = per_channel(buffers.operand(6), to),
          .result = result.untyped_data(),
          .filter = static_cast<Filter>(options.radius),
          .antialias = options.antialias,
          .adjoint = options.adjoint,
          .planar_result = options.planar_result,
          .divide_by_255 = options.divide_by_255,
          .copied_bytes = options.copy ? to.channels * static_cast<int64_t>(ffi::ByteWidth(source.element_type())) : 0,
          .source_type = options.copy ? StoredType::kUint8 : stored_type(source),
          .result_type = options.copy ? StoredType::kUint8 : stored_type(result)};
}

}  // namespace jaxops
