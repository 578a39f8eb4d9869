// Normalization that keeps the layout. A thread stays with its channels, so it reads their statistics once.
#include <numeric>
#include <utility>

#include "image/cuda/kernels.h"
#include "image/cuda/pixel_packs.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 256;
#if __CUDA_ARCH__ == 750
constexpr int kResidentBlocks = 4;  // All that it holds.
#else
constexpr int kResidentBlocks = 5;
#endif

// A uniform batch, an image or a plane, as a matrix whose rows all have the same channel in each column.
struct Matrix {
  int64_t values, row_packs;
  int64_t run;          // Neighbouring values of one channel.
  uint32_t per_image;   // 1, or the number of planes.
  int32_t thread_rows;  // A thread takes one pack from each of this many rows.
};

template <int kWidth>
constexpr int kRowsInFlight = kWidth == 1 ? 12 : 4;

template <class Real, int kWidth>
__global__ void __launch_bounds__(kThreads, sizeof(Real) == 4 ? kResidentBlocks : 1)
    normalize_kernel(const __grid_constant__ NormalizeProblem problem, Matrix matrix) {
  constexpr int kRows = kRowsInFlight<kWidth>;
  const uint32_t plane_blocks = gridDim.x / matrix.per_image, plane = blockIdx.x / plane_blocks;
  const uint64_t thread = uint64_t{blockIdx.x % plane_blocks} * kThreads + threadIdx.x;
  const int64_t image = batch_item(), pitch = matrix.row_packs * kWidth, column = thread % matrix.row_packs * kWidth;
  const int64_t start = plane * matrix.values + thread / matrix.row_packs * matrix.thread_rows * pitch + column;
  const int64_t end = (plane + 1) * matrix.values;
  if (image >= problem.images || start >= end) return;

  Real mean[kWidth], gain[kWidth];
  const auto means = problem.mean.item<Real>(image), stds = problem.std.item<Real>(image);
  if (matrix.per_image > 1) {
    const Real plane_mean = means[plane], plane_gain = 1 / stds[plane];
    for (int i = 0; i < kWidth; ++i) mean[i] = plane_mean, gain[i] = plane_gain;
  } else {
    int64_t channel = column, place = 0;
    if (matrix.run > 1) channel = column / matrix.run, place = column % matrix.run;
    channel %= problem.channels;
    for (int i = 0; i < kWidth; ++i) {
      mean[i] = means[channel], gain[i] = stds[channel];
      if (++place == matrix.run) place = 0, channel = channel + 1 == problem.channels ? 0 : channel + 1;
    }
    for (int i = 0; i < kWidth; ++i) gain[i] = 1 / gain[i];
  }

  const Normalizer<Real> normalizer(problem.divide_by_255);
  const void* source_image = problem.source.item(image);
  const int64_t result_start = image * matrix.per_image * matrix.values;
  int rows = start + (matrix.thread_rows - 1) * pitch < end ? matrix.thread_rows : ceil_div(end - start, pitch);
#pragma unroll 1
  for (int64_t first = start; rows > 0; first += kRows * pitch, rows -= kRows) {
    Pack<Real, kWidth> values[kRows];
    visit_pixel<Real>(problem.source_type, [&]<class Pixel>(Pixel) {
      const Pixel* source = static_cast<const Pixel*>(source_image) + first;
      Pack<Pixel, kWidth> packs[kRows];
      for (int r = 0; r < kRows; ++r) {
        packs[r] = Pack<Pixel, kWidth>::load(source);
        if (r + 1 < rows) source += pitch;
      }
      for (int r = 0; r < kRows; ++r) values[r] = to_reals<Real>(packs[r]);
    });
    for (int r = 0; r < kRows; ++r) {
      for (int i = 0; i < kWidth; ++i) values[r][i] = normalizer(values[r][i], mean[i], gain[i]);
    }
    visit_float<Real>(problem.result_type, [&]<class Pixel>(Pixel) {
      Pixel* result = static_cast<Pixel*>(problem.result) + result_start + first;
      for (int r = 0; r < kRows; ++r, result += pitch) {
        if (r < rows) from_reals<Pixel>(values[r]).store(result);
      }
    });
  }
}

template <class Real>
void launch(NormalizeProblem problem, cudaStream_t stream) {
  Matrix matrix{
      .values = problem.pixels * problem.channels, .run = problem.planar_source ? problem.pixels : 1, .per_image = 1};
  int64_t period = matrix.run * problem.channels;
  if (matrix.run >= 4 * kThreads * kPackValues) {
    matrix.values = matrix.run, matrix.per_image = problem.channels, period = 1;
  } else if (problem.is_uniform()) {
    matrix.values *= std::exchange(problem.images, 1);
  }

  auto with_width = [&]<int kWidth>() {
    constexpr int64_t kBlockValues = kThreads * kWidth;
    const int64_t rounds = ceil_div(matrix.values, kBlockValues * kRowsInFlight<kWidth>);
    // A second round pays for a thread's set-up, where half as many blocks still fill the device.
    const bool is_large = rounds > 1 && rounds * matrix.per_image * problem.images >= 16 * multiprocessors();
    matrix.thread_rows = kRowsInFlight<kWidth> * (is_large ? 2 : 1);
    // Where that is affordable, rows are whole cache lines too.
    const int64_t unit = std::lcm<int64_t>(period, period <= 64 ? 32 * kWidth : kWidth);
    const int64_t pitch = round_up(std::min(kBlockValues, ceil_div<int64_t>(matrix.values, matrix.thread_rows)), unit);
    matrix.row_packs = pitch / kWidth;
    const int64_t threads = ceil_div(matrix.values, pitch * matrix.thread_rows) * matrix.row_packs;
    const dim3 grid = batch_grid(ceil_div<int64_t>(threads, kThreads) * matrix.per_image, problem.images);
    normalize_kernel<Real, kWidth><<<grid, kThreads, 0, stream>>>(problem, matrix);
  };
  if constexpr (sizeof(Real) == 4) {
    if (packs_fit(problem, matrix.values)) return with_width.template operator()<kPackValues>();
  }
  with_width.template operator()<1>();
}

}  // namespace

void normalize(const NormalizeProblem& problem, cudaStream_t stream) {
  if (problem.planar_source != problem.planar_result) return normalize_and_transpose(problem, stream);
  visit_compute_type(problem.source_type, problem.result_type,
                     [&]<class Real>(Real) { launch<Real>(problem, stream); });
  check(cudaGetLastError());
}

}  // namespace jaxops::cuda
