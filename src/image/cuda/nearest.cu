// Resampling that reads one source pixel for each result pixel, and so needs no tables and no passes.
#include "cuda/access.cuh"
#include "image/cuda/kernels.h"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kMaxBlockRows = 64, kRowsInFlight = 8;

// -1 outside the result's region.
__device__ int source_pixel(const ResampleProblem& problem, Axis axis, int pixel) {
  const Scaling scaling = problem.scaling(batch_item(), axis);
  return scaling.result.contains(pixel) ? scaling.source.first + scaling.window(pixel - scaling.result.first).first
                                        : -1;
}

// A pixel is `depth` units: values to normalize in Real, or, if that is void, words to copy. A thread takes one unit
// of each of its block's rows.
template <class Unit, class Real>
__global__ void __launch_bounds__(kThreads) nearest_kernel(const __grid_constant__ ResampleProblem problem,
                                                           uint32_t depth, uint32_t blocks_across, int block_rows) {
  __shared__ int source_rows[kMaxBlockRows];
  const int64_t image = batch_item();
  if (image >= problem.images) return;
  const uint32_t width = problem.result_size[kX], height = problem.result_size[kY];
  const int first_row = blockIdx.x / blocks_across * block_rows, rows = lesser<int>(block_rows, height - first_row);
  if (threadIdx.x < block_rows) source_rows[threadIdx.x] = source_pixel(problem, kY, first_row + threadIdx.x);

  const bool planar = problem.planar_result;
  const uint32_t place = blockIdx.x % blocks_across * kThreads + threadIdx.x, minor = planar ? width : depth;
  const uint32_t x = planar ? place % minor : place / minor, channel = planar ? place / minor : place % minor;
  const int column = source_pixel(problem, kX, x);
  __syncthreads();
  if (place >= width * depth) return;

  const Unit* source = problem.source.item<Unit>(image) + (greater(column, 0) * depth + channel);
  const uint32_t source_pitch = problem.source_size[kX] * depth, pitch = planar ? width : width * depth;
  const int64_t start = image * height * width * depth + int64_t{first_row} * pitch +
                        (planar ? int64_t{channel} * height * width + x : place);
  // `convert` takes a unit, and whether there was one to read.
  auto run = [&]<class Result>(Result* result, auto convert) {
#pragma unroll 1
    for (int first = 0; first < rows; first += kRowsInFlight) {
      Unit units[kRowsInFlight] = {};
      bool exists[kRowsInFlight];
      for (int r = 0; r < kRowsInFlight; ++r) {
        const int row = source_rows[first + r];
        exists[r] = row >= 0 && column >= 0;
        if (exists[r]) units[r] = Pack<Unit, 1>::load(source + uint64_t{source_pitch} * static_cast<uint32_t>(row))[0];
      }
      Pack<Result, 1> converted[kRowsInFlight];
      for (int r = 0; r < kRowsInFlight; ++r) converted[r] = {convert(units[r], exists[r])};
      for (int r = 0; r < kRowsInFlight; ++r, result += pitch) {
        if (first + r < rows) converted[r].store(result);
      }
    }
  };

  if constexpr (std::is_void_v<Real>) {
    run(static_cast<Unit*>(problem.result) + start, [](Unit unit, bool) { return unit; });
  } else {
    const Real fill = problem.fill.item<Real>(image)[channel], mean = problem.mean.item<Real>(image)[channel];
    const Real gain = 1 / problem.std.item<Real>(image)[channel];
    const Normalizer<Real> normalizer(problem.divide_by_255);
    visit_float<Real>(problem.result_type, [&]<class Result>(Result) {
      run(static_cast<Result*>(problem.result) + start, [&](Unit unit, bool exists) {
        return from_real<Result>(normalizer(exists ? to_real<Real>(unit) : fill, mean, gain));
      });
    });
  }
}

template <class Unit, class Real>
void launch(const ResampleProblem& problem, cudaStream_t stream) {
  const uint32_t depth = std::is_void_v<Real> ? problem.copied_bytes / sizeof(Unit) : problem.channels;
  const int64_t blocks_across = ceil_div<int64_t>(int64_t{depth} * problem.result_size[kX], kThreads);
  // More rows pay for a thread's set-up, as long as there are blocks to fill the device twice.
  const int height = problem.result_size[kY];
  const int64_t affordable = blocks_across * height * problem.images / (24 * multiprocessors());
  const int block_rows = clamp<int64_t>(affordable / kRowsInFlight * kRowsInFlight, kRowsInFlight, kMaxBlockRows);
  const dim3 grid = batch_grid(blocks_across * ceil_div(height, block_rows), problem.images);
  nearest_kernel<Unit, Real><<<grid, kThreads, 0, stream>>>(problem, depth, blocks_across, block_rows);
  check(cudaGetLastError());
}

}  // namespace

void resample_nearest(const ResampleProblem& problem, cudaStream_t stream) {
  if (!problem.copied_bytes) {
    return visit_compute_type(problem.source_type, problem.result_type, [&]<class Real>(Real) {
      visit_byte_or_float<Real>(problem.source_type, [&]<class Pixel>(Pixel) { launch<Pixel, Real>(problem, stream); });
    });
  }
  const uintptr_t bits = problem.copied_bytes | reinterpret_cast<uintptr_t>(problem.source.data) |
                         reinterpret_cast<uintptr_t>(problem.result);
  if (bits % 2) return launch<uint8_t, void>(problem, stream);
  if (bits % 4) return launch<uint16_t, void>(problem, stream);
  bits % 16 ? launch<uint32_t, void>(problem, stream) : launch<uint4, void>(problem, stream);
}

}  // namespace jaxops::cuda
