// The signatures of the targets jaxops_pool_v1, jaxops_unpool_v1 and jaxops_sparse_pool_v1, which the CPU and CUDA
// handlers share.
#pragma once

#include <algorithm>
#include <vector>

#include "common/handler.h"
#include "pooling/problems.h"
#include "pooling/sparse_problem.h"
#include "slicing/handlers.h"

namespace jaxops {

struct PoolOptions {
  int32_t task;
  ffi::Span<const int32_t> taps, strides, dilations, lows, highs;  // For each axis. No taps means adaptive.
  int32_t centring;  // If not 0, the padding is what the windows need, and any odd cell goes last (1) or first (2).
  bool planar;       // Whether the arrays end with their spatial axes, and not with channels.
  bool count_padding, relu;
};

}  // namespace jaxops

XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(jaxops::PoolOptions, StructMember<int32_t>("task"),
                                      StructMember<Span<const int32_t>>("taps"),
                                      StructMember<Span<const int32_t>>("strides"),
                                      StructMember<Span<const int32_t>>("dilations"),
                                      StructMember<Span<const int32_t>>("lows"),
                                      StructMember<Span<const int32_t>>("highs"), StructMember<int32_t>("centring"),
                                      StructMember<bool>("planar"), StructMember<bool>("count_padding"),
                                      StructMember<bool>("relu"));

namespace jaxops {

// A program with symbolic shapes brings sizes that Python has not seen.
inline Axis unpack_axis(const PoolOptions& options, size_t i, int64_t cells, int64_t windows) {
  constexpr int64_t kMaxSide = 1 << 30;
  require(cells > 0, "pooling got an empty axis, whose windows would hold only padding");
  require(cells <= kMaxSide, "pooling takes sides of at most 2^30 cells");
  if (options.taps[i] == 0) return Axis::adaptive(cells, windows);

  int32_t low = options.lows[i], high = options.highs[i];
  if (options.centring) {
    int64_t extent = int64_t{options.taps[i] - 1} * options.dilations[i] + 1;
    int32_t total = std::max<int64_t>(0, (windows - 1) * options.strides[i] + extent - cells);
    low = (total + options.centring - 1) / 2;
    high = total - low;
  }
  require(cells + low + high <= kMaxSide, "pooling takes sides of at most 2^30 cells");
  const Range inside{0, static_cast<int32_t>(cells)};
  const Axis axis = Axis::fixed(cells, windows, options.taps[i], options.strides[i], options.dilations[i], low,
                                options.count_padding ? Range{-low, inside.end + high} : inside);
  auto check = [&](int32_t window) { require(axis.span(window, false).count, "a pooling window holds only padding"); };
  check(windows - 1);
  for (int32_t window = 0; window < (axis.dilation > cells ? std::min(windows, cells + 1) : 1); ++window) check(window);
  return axis;
}

// A problem that lacks only its arrays. It leaves the kernels as few axes as give the same results and codes.
inline PoolProblem simplified(const PoolOptions& options, std::vector<Axis> axes, int64_t planes, int64_t channels) {
  for (; axes.size() > 1 && axes.front().is_identity(); axes.erase(axes.begin())) planes *= axes.front().cells;
  for (; axes.size() > 1 && axes.back().is_identity(); axes.pop_back()) channels *= axes.back().cells;
  PoolProblem problem{};
  problem.task = static_cast<Task>(options.task);
  problem.planes = planes;
  problem.channels = channels;
  problem.rank = axes.size();
  axes.insert(axes.begin(), 3 - axes.size(), Axis::end_to_end(1, 1));
  std::copy(axes.begin(), axes.end(), problem.axes);
  problem.relu = options.relu;
  return problem;
}

// Operands: values; then codes, for kScatter. Results: values; then codes, for kArgMax.
inline auto bind_pool() { return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs<PoolOptions>(); }

// An adjoint's result is then all zeros, with no problem to unpack.
inline bool lacks_windows(const Buffers& buffers, const PoolOptions& options) {
  return is_adjoint(static_cast<Task>(options.task)) && buffers.operand(0).element_count() == 0;
}

inline PoolProblem unpack_pool(const Buffers& buffers, const PoolOptions& options) {
  const ffi::AnyBuffer source = buffers.operand(0), result = buffers.result(0);
  const Task task = static_cast<Task>(options.task);
  const auto input = (is_adjoint(task) ? result : source).dimensions();
  const auto pooled = (is_adjoint(task) ? source : result).dimensions();
  const size_t rank = options.taps.size(), item_rank = rank + !options.planar, batch_rank = input.size() - item_rank;
  require(rank >= 1 && rank <= 3 && input.size() >= item_rank && pooled.size() == input.size(), "pooling lacks axes");

  std::vector<Axis> axes;
  for (size_t i = 0; i < rank; ++i) {
    axes.push_back(unpack_axis(options, i, input[batch_rank + i], pooled[batch_rank + i]));
  }
  PoolProblem problem = simplified(options, axes, product(input.first(batch_rank)), options.planar ? 1 : input.back());
  problem.source = source.untyped_data();
  problem.result = result.untyped_data();
  problem.source_type = stored_type(source);
  problem.result_type = stored_type(result);
  if (has_codes(task)) {
    const ffi::AnyBuffer codes = task == Task::kScatter ? buffers.operand(1) : buffers.result(1);
    problem.codes = codes.untyped_data();
    problem.wide_codes = codes.element_type() == ffi::U32;
    require(problem.wide_codes ? problem.rank == 1 : problem.taps() <= kMaxShortTaps,
            "the codes cannot number the window's taps");
  }
  return problem;
}

// Operands: values and indices, each (..., positions, channels). Results: values; then scratch, on CUDA.
inline auto bind_unpool() { return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attr<bool>("adjoint"); }

inline UnpoolProblem unpack_unpool(const Buffers& buffers, bool adjoint) {
  const ffi::AnyBuffer source = buffers.operand(0), indices = buffers.operand(1), result = buffers.result(0);
  const auto shape = indices.dimensions();
  require(shape.size() >= 2, "unpooling lacks axes");
  const int64_t values = shape.last(2)[0], cells = (adjoint ? source : result).dimensions().last(2)[0];
  require(std::max(values, cells) <= INT32_MAX, "unpooling takes fewer than 2^31 positions");
  return {.planes = product(shape.first(shape.size() - 2)),
          .channels = shape.back(),
          .values = static_cast<int32_t>(values),
          .cells = static_cast<int32_t>(cells),
          .source = source.untyped_data(),
          .indices = static_cast<const int32_t*>(indices.untyped_data()),
          .result = result.untyped_data(),
          .value_bytes = static_cast<int>(ffi::ByteWidth(result.element_type())),
          .adjoint = adjoint};
}

// Operands: CSR values, or for kScatter the pooled array; indices; pointers; then codes, for kScatter. Results: the
// other of those two; then codes, for kArgMax. The pooled array is (..., rows, channels, height, width).
inline auto bind_sparse_pool() {
  return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attr<PoolOptions>("window").Attr<ffi::Span<const int32_t>>(
      "image");
}

inline SparsePoolProblem unpack_sparse_pool(const Buffers& buffers, const PoolOptions& options,
                                            ffi::Span<const int32_t> image) {
  const Task task = static_cast<Task>(options.task);
  const ffi::AnyBuffer values = is_adjoint(task) ? buffers.result(0) : buffers.operand(0);
  const ffi::AnyBuffer pooled = is_adjoint(task) ? buffers.operand(0) : buffers.result(0);
  const auto shape = pooled.dimensions();
  require(shape.size() >= 4 && image.size() == 2 && options.taps.size() == 2, "sparse pooling lacks axes");
  const auto batch = shape.first(shape.size() - 4), item = shape.last(4);
  const Axis down = unpack_axis(options, 0, image[0], item[2]), across = unpack_axis(options, 1, image[1], item[3]);

  PoolProblem row = simplified(options, {down, across}, item[1], 1);
  row.source_type = row.result_type = stored_type(pooled);
  require(row.taps() <= kMaxShortTaps, "the codes cannot number the window's taps");
  const SliceProblem all_rows{.windows = Windows::whole(product(batch), item[0], item[1] * image[0] * image[1]),
                              .values = batched(values, batch),
                              .cells = nullptr,
                              .type = value_type(values),
                              .adjoint = false};
  void* codes = !has_codes(task) ? nullptr : (is_adjoint(task) ? buffers.operand(3) : buffers.result(1)).untyped_data();
  return {.matrix = unpack_csr(all_rows, buffers, batch),
          .row = row,
          .down = down,
          .across = across,
          .height = Radix(image[0]),
          .width = Radix(image[1]),
          .channels = item[1],
          .pooled = pooled.untyped_data(),
          .codes = static_cast<uint8_t*>(codes)};
}

}  // namespace jaxops
