// The signature of the target jaxops_roi_align_v1, which the CPU and CUDA handlers share.
#pragma once

#include "boxes/roi_problem.h"
#include "common/handler.h"

namespace jaxops {

struct RoiOptions {
  ffi::Span<const double> scales, least_areas;  // For each level.
  int32_t sampling_ratio;
  bool aligned, channels_first, adjoint;
};

}  // namespace jaxops

XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(jaxops::RoiOptions, StructMember<Span<const double>>("scales"),
                                      StructMember<Span<const double>>("least_areas"),
                                      StructMember<int32_t>("sampling_ratio"), StructMember<bool>("aligned"),
                                      StructMember<bool>("channels_first"), StructMember<bool>("adjoint"));

namespace jaxops {

// Operands: the levels, or for the adjoint the bins; then boxes, as (..., *queries, 4). Results: the other of those
// two; then on CUDA, optionally, scratch for sorting the bins.
inline auto bind_roi_align() { return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs<RoiOptions>(); }

inline RoiProblem unpack_roi_align(const Buffers& buffers, const RoiOptions& options) {
  const size_t levels = options.scales.size(), rows_axis = options.channels_first;
  require(levels >= 1 && levels <= RoiProblem::kMaxLevels && options.least_areas.size() == levels,
          "RoI align takes one to eight levels");
  auto level = [&](size_t i) { return options.adjoint ? buffers.result(i) : buffers.operand(i); };
  const ffi::AnyBuffer pooled = options.adjoint ? buffers.operand(0) : buffers.result(0);
  const ffi::AnyBuffer boxes = buffers.operand(options.adjoint ? 1 : levels);
  const auto shape = pooled.dimensions();
  const size_t map_rank = level(0).dimensions().size();
  require(map_rank >= 3 && shape.size() >= map_rank, "RoI align lacks axes");
  const auto batch = shape.first(map_rank - 3), bins = shape.last(3);
  const int64_t queries = product(shape.last(shape.size() - batch.size()).first(shape.size() - map_rank));
  require(queries * bins[rows_axis] * bins[rows_axis + 1] <= INT32_MAX,
          "RoI align takes fewer than 2^31 bins an image");

  require(bins[options.channels_first ? 0 : 2] <= 1 << 24, "RoI align takes at most 2^24 channels");

  RoiProblem problem{.items = product(batch),
                     .channels = bins[options.channels_first ? 0 : 2],
                     .boxes_per_item = static_cast<int32_t>(queries),
                     .rows = static_cast<int32_t>(bins[rows_axis]),
                     .columns = static_cast<int32_t>(bins[rows_axis + 1]),
                     .sampling_ratio = options.sampling_ratio,
                     .aligned = options.aligned,
                     .channels_first = options.channels_first,
                     .adjoint = options.adjoint,
                     .type = stored_type(pooled),
                     .boxes = batched(boxes, batch),
                     .pooled = pooled.untyped_data(),
                     .level_count = static_cast<int>(levels),
                     .levels = {}};
  for (size_t i = 0; i < levels; ++i) {
    const auto map = level(i).dimensions().last(3);
    require(map[rows_axis] <= 1 << 24 && map[rows_axis + 1] <= 1 << 24, "a feature map's sides must be at most 2^24");
    require(map[rows_axis] * map[rows_axis + 1] <= INT32_MAX, "a feature map must have fewer than 2^31 cells");
    problem.levels[i] = {batched(level(i), batch), static_cast<int32_t>(map[rows_axis]),
                         static_cast<int32_t>(map[rows_axis + 1]), options.scales[i], options.least_areas[i]};
  }
  return problem;
}

}  // namespace jaxops
