// RoI align for any layout, type and number of channels. Each thread works out its bin's taps as it goes, and the
// adjoint adds to their cells atomically.
#include "boxes/cuda/kernels.h"
#include "boxes/cuda/roi_bins.cuh"
#include "common/visit.h"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 128;

template <class Pixel, class Real, int kChannels, bool kAdjoint>
__global__ void __launch_bounds__(kThreads)
    direct_kernel(const __grid_constant__ RoiProblem problem, const __grid_constant__ BinBlocks blocks) {
  const int32_t channel = blocks.first_channel() + blocks.lane(), spacing = 1 << blocks.lane_bits;
  if (batch_item() >= problem.items || blocks.group() >= problem.bins_per_item() - blocks.first_bin() ||
      channel >= problem.channels) {
    return;
  }
  const Bin bin = blocks.index.split(problem, blocks.first_bin() + blocks.group());
  const auto roi = Roi<Real>::of(problem, problem.boxes_of<Real>(batch_item())[bin.box]);
  const RoiLevel& level = problem.levels[roi.level];
  const RoiStrides cells = problem.strides(level.cells()), bins = problem.strides(problem.bins_per_box());
  Pixel* pooled = problem.bins<Pixel>(batch_item(), bin.box) + (bin.row * problem.columns + bin.column) * bins.cell;

  // A thread with too few channels repeats its first, but does not write it again.
  auto has = [&](int i) { return i == 0 || channel + i * spacing < problem.channels; };
  Pixel* maps[kChannels];
  Real values[kChannels];
#pragma unroll
  for (int i = 0; i < kChannels; ++i) {
    const int32_t own = has(i) ? channel + i * spacing : channel;
    maps[i] = problem.features<Pixel>(roi.level, batch_item()) + own * cells.channel;
    values[i] = kAdjoint ? to_real<Real>(pooled[own * bins.channel]) : 0;
  }

  const Taps<Real> rows(roi.axis(problem, false), bin.row);
  for (Taps<Real> across(roi.axis(problem, true), bin.column); !across.done();) {
    Tap<Real> run[kTapsAtOnce];
#pragma unroll
    for (Tap<Real>& tap : run) tap = across.done() ? Tap<Real>{run[0].cell, 0} : across.next();
    for (Taps<Real> down = rows; !down.done();) {
      const Tap<Real> row = down.next();
#pragma unroll
      for (const Tap<Real>& tap : run) {
#pragma unroll
        for (int i = 0; i < kChannels; ++i) {
          Pixel* cell = offset_by(maps[i], row.cell * level.width + tap.cell, cells.cell * sizeof(Pixel));
          if constexpr (kAdjoint) {
            __builtin_assume(__isGlobal(cell));
            if (tap.weight != 0 && has(i)) atomicAdd(cell, row.weight * tap.weight * values[i]);
          } else {
            const Real sum = values[i] + row.weight * tap.weight * to_real<Real>(Pack<Pixel, 1>::load(cell)[0]);
            values[i] = tap.weight != 0 ? sum : values[i];
          }
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kChannels; ++i) {
    if (!kAdjoint && has(i)) pooled[(channel + i * spacing) * bins.channel] = from_real<Pixel>(values[i]);
  }
}

template <class Pixel, class Real, bool kAdjoint>
void launch(const RoiProblem& problem, cudaStream_t stream) {
  // Atomics are fastest where a warp's are neighbours.
  const int lanes = problem.channels_first ? 1 : lanes_for(problem.channels, kAdjoint ? 1 : 4, kWarpSize);
  visit_constant<1, 4>(problem.channels > lanes ? 4 : 1, [&](auto each) {
    const BinBlocks blocks(problem, lanes, kThreads / lanes, lanes * each);
    direct_kernel<Pixel, Real, each, kAdjoint><<<blocks.grid(problem), kThreads, 0, stream>>>(problem, blocks);
  });
  check(cudaGetLastError());
}

}  // namespace

void align_directly(const RoiProblem& problem, cudaStream_t stream) {
  if (!problem.adjoint) {
    return visit_roi_types(problem,
                           [&]<class Pixel, class Real>(Pixel, Real) { launch<Pixel, Real, false>(problem, stream); });
  }
  if (size_of(problem.type) < 4) throw std::invalid_argument("these bins must be summed in float32");
  for (int i = 0; i < problem.level_count; ++i) {
    const int64_t bytes = problem.items * problem.levels[i].cells() * problem.channels * size_of(problem.type);
    if (bytes) check(cudaMemsetAsync(problem.features<char>(i, 0), 0, bytes, stream));
  }
  if (problem.bins_per_item() == 0) return;
  visit_compute_type(problem.type, [&]<class Real>(Real) { launch<Real, Real, true>(problem, stream); });
}

}  // namespace jaxops::cuda
