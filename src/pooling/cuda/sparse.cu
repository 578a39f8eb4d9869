// A block makes a few planes, or a band of one, dense in shared memory, and pools them there. The gradient visits only
// the entries.
#include "pooling/cuda/kernels.h"
#include "pooling/cuda/lanes.cuh"
#include "slicing/cuda/entries.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kTileBytes = 32 * 1024;       // In shared memory.
constexpr int kFewTaps = 3, kMostTaps = 8;  // Across a window. The loops over them are unrolled.

struct Plan {
  SparsePoolProblem problem;
  RowGroups groups;
  int64_t tile_planes;
  int32_t band_rows;  // Of windows. All of them if a tile has several planes.
  Radix bands, channels;
  SmallDivisor windows_across, band_height;
};

template <class Real>
struct Maximum {
  Real value;
  int32_t code;
};

// Of the taps `ys` and `xs` of a window, whose rows are `pitch` apart. `line` is at the first of those taps.
// A tile is a sum from 0.0, and so holds no -0.0.
template <int kTaps, class Real>
__device__ Maximum<Real> find_maximum(const Real* line, int32_t pitch, Range ys, Range xs, int32_t code_step) {
  Maximum<Real> best{-kInfinity<Real>, ys.begin};
  JAXOPS_ROLLED
  for (int32_t y = ys.begin; y < ys.end; ++y, line += pitch) {
    for (int32_t x = 0; x < kTaps; ++x) {
      if (x < xs.size() && raise(best.value, line[x])) best.code = y + x * code_step;
    }
  }
  return {best.value, best.code + xs.begin * code_step};
}

template <Task kTask, class Pixel>
__global__ void __launch_bounds__(kTileThreads, kMinBlocks) pool_kernel(const __grid_constant__ Plan plan) {
  using Real = RealOf<Pixel>;
  const SparsePoolProblem& problem = plan.problem;
  const Axis &down = problem.down, &across = problem.across;
  int64_t index = blockIdx.x;
  const int32_t top = plan.bands.take(index) * plan.band_rows, rows = lesser(plan.band_rows, down.windows - top);
  const int64_t first_plane = index * plan.tile_planes;
  const int32_t planes = lesser(plan.tile_planes, problem.matrix.windows.lines * problem.channels - first_plane);
  const int32_t first_y = down.hull(top, false).begin, end_y = down.hull(top + rows - 1, false).end;
  const Interval cells{(first_plane * down.cells + first_y) * across.cells,
                       ((first_plane + planes - 1) * down.cells + end_y) * across.cells};
  int64_t first_line = first_plane;
  plan.channels.take(first_line);
  Real* const tile = fill_tile<Pixel>(problem.matrix, plan.groups, first_line, cells);
  if constexpr (kIsHalf<Pixel>) {  // Sums that round to the same value tie.
    for (int i = threadIdx.x; i < cells.size(); i += kTileThreads) tile[i] = widen(from_real<Pixel>(tile[i]));
    __syncthreads();
  }

  const int64_t first_window = first_plane * problem.windows_in_plane() + int64_t{top} * across.windows;
  JAXOPS_ROLLED
  for (int32_t window = threadIdx.x; window < planes * rows * across.windows; window += kTileThreads) {
    const auto [row, left] = plan.windows_across.divide(window);
    const auto [plane, band_row] = plan.band_height.divide(row);
    const int32_t y0 = (top + band_row) * down.tap_period - down.low, x0 = left * across.tap_period - across.low;
    const Range ys{greater(-y0, 0), lesser(down.taps, down.cells - y0)};
    const Range xs{greater(-x0, 0), lesser(across.taps, across.cells - x0)};
    const Real* line = tile + (plane * down.cells + y0 + ys.begin - first_y) * across.cells + x0 + xs.begin;
    auto [best, code] = across.taps <= kFewTaps ? find_maximum<kFewTaps>(line, across.cells, ys, xs, down.taps)
                                                : find_maximum<kMostTaps>(line, across.cells, ys, xs, down.taps);
    if (problem.row.relu && !(best > 0)) {
      best = best != best ? best : 0;
      code = kNoCode<uint8_t>;
    }
    static_cast<Pixel*>(problem.pooled)[first_window + window] = from_real<Pixel>(best);
    if constexpr (kTask == Task::kArgMax) problem.codes[first_window + window] = code;
  }
}

template <class Pixel>
__global__ void __launch_bounds__(kTileThreads, kMinBlocks)
    gradient_kernel(const __grid_constant__ SparsePoolProblem problem, Radix slots, int64_t count) {
  int64_t item = int64_t{blockIdx.x} * kTileThreads + threadIdx.x;
  if (item >= count) return;
  const int64_t slot = slots.take(item), column = problem.matrix.indices.item(item)[slot];
  problem.matrix.values_of<Pixel>(item)[slot] = problem.gradient<Pixel>(item, problem.locate(item, slot).row, column);
}

template <class Pixel>
void launch(const SparsePoolProblem& problem, cudaStream_t stream) {
  const Windows& windows = problem.matrix.windows;
  if (problem.row.task == Task::kScatter) {
    const int64_t count = windows.lines / windows.rows * problem.matrix.slots;
    gradient_kernel<Pixel><<<ceil_div<int64_t>(count, kTileThreads), kTileThreads, 0, stream>>>(
        problem, Radix(problem.matrix.slots), count);
    return;
  }
  const Axis &down = problem.down, &across = problem.across;
  const int32_t fitting_rows = kTileBytes / sizeof(RealOf<Pixel>) / across.cells;
  if (fitting_rows < down.taps || across.taps > kMostTaps) {
    throw std::invalid_argument("sparse pooling got too wide an image or window");
  }
  const int64_t planes = windows.lines * problem.channels;
  Plan plan{.problem = problem};
  plan.tile_planes = clamp<int64_t>(planes / (4 * multiprocessors()), 1, greater(fitting_rows / down.cells, 1));
  const int32_t most_rows =
      fitting_rows >= down.cells ? down.windows : (fitting_rows - down.taps) / down.tap_period + 1;
  plan.bands = Radix(ceil_div(down.windows, most_rows));
  plan.band_rows = ceil_div<int32_t>(down.windows, plan.bands.size());
  plan.channels = Radix(problem.channels);
  plan.windows_across = SmallDivisor(across.windows);
  plan.band_height = SmallDivisor(plan.band_rows);
  plan.groups = RowGroups::of(problem.matrix, ceil_div(plan.tile_planes, problem.channels));

  const int64_t blocks = ceil_div(planes, plan.tile_planes) * plan.bands.size();
  const size_t shared_bytes =
      lesser<int64_t>(fitting_rows, plan.tile_planes * down.cells) * across.cells * sizeof(RealOf<Pixel>) + 16;
  visit_constant<Task::kMax, Task::kArgMax>(problem.row.task, [&]<Task kTask>(Constant<kTask>) {
    pool_kernel<kTask, Pixel><<<blocks, kTileThreads, shared_bytes, stream>>>(plan);
  });
}

}  // namespace

void sparse_pool(const SparsePoolProblem& problem, cudaStream_t stream) {
  visit_float<double>(problem.row.source_type, [&]<class Pixel>(Pixel) { launch<Pixel>(problem, stream); });
  check(cudaGetLastError());
}

}  // namespace jaxops::cuda
