// Sorts each item's bins by where they read, so that the bins of overlapping boxes meet in one multiprocessor's cache.
#pragma once

#include <cub/block/block_scan.cuh>

#include "boxes/cuda/roi_bins.cuh"
#include "cuda/runtime.h"
#include "cuda/team.cuh"

namespace jaxops::cuda {

inline constexpr int kPlaces = 4096, kOrderThreads = 512;
inline constexpr int kBandBits = 2;

// A place is a square of cells. They are numbered down each column of a band of squares, and then band by band.
struct Places {
  int side_bits = 0;
  int32_t first[RoiProblem::kMaxLevels + 1] = {};

  explicit Places(const RoiProblem& problem) {
    for (int level = 0; level < problem.level_count;) {
      const RoiLevel& map = problem.levels[level];
      const int64_t end = first[level] + (int64_t{(map.height >> side_bits >> kBandBits) + 1} * columns(map) << kBandBits);
      if (end > kPlaces) {
        ++side_bits, level = 0;
      } else {
        first[++level] = end;
      }
    }
  }

  JAXOPS_SHARED int32_t columns(const RoiLevel& map) const { return (map.width >> side_bits) + 1; }

  __device__ int32_t of(const RoiProblem& problem, const Roi<float>& roi, Bin bin) const {
    auto square = [&](const RoiAxis<float>& axis, int32_t i) {
      return greater(static_cast<int32_t>(axis.clamped(axis.bin_start(i) + axis.bin_size / 2)), 0) >> side_bits;
    };
    const int32_t y = square(roi.axis(problem, false), bin.row), x = square(roi.axis(problem, true), bin.column);
    return first[roi.level] + (((y >> kBandBits) * columns(problem.levels[roi.level]) + x) << kBandBits) +
           (y & ((1 << kBandBits) - 1));
  }
};

struct OrderScratch {
  TeamArray<int32_t> counts;  // Of each place.
  TeamArray<int2> tickets;    // Each bin's place, and its rank there.
  TeamArray<int32_t> order;
};

__global__ void __launch_bounds__(kOrderThreads) count_places(const __grid_constant__ RoiProblem problem, BinIndex bins,
                                                              const __grid_constant__ Places places, OrderScratch scratch) {
  const int64_t index = int64_t{blockIdx.x} * kOrderThreads + threadIdx.x;
  if (batch_item() >= problem.items || index >= problem.bins_per_item()) return;
  const Bin bin = bins.split(problem, index);
  const int32_t place = places.of(problem, Roi<float>::of(problem, problem.boxes_of<float>(batch_item())[bin.box]), bin);
  // One atomic for all the lanes of a place, as padding can put most bins in one.
  const auto sharers = cg::labeled_partition(cg::coalesced_threads(), place);
  const int32_t first = sharers.thread_rank() == 0 ? atomicAdd(&scratch.counts[place], sharers.size()) : 0;
  scratch.tickets[index] = make_int2(place, sharers.shfl(first, 0) + sharers.thread_rank());
}

__global__ void __launch_bounds__(kOrderThreads) list_bins(int64_t items, int32_t bins, OrderScratch scratch) {
  using Scan = cub::BlockScan<int32_t, kOrderThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  using Share = Pack<int32_t, kPlaces / kOrderThreads>;
  __shared__ Scan::TempStorage storage;
  __shared__ Share starts[kOrderThreads];
  if (batch_item() >= items) return;
  const int64_t index = int64_t{blockIdx.x} * kOrderThreads + threadIdx.x;
  const int2 ticket = index < bins ? scratch.tickets[index] : int2{};
  Share share = Share::load(&scratch.counts[threadIdx.x * (kPlaces / kOrderThreads)]);
  Scan(storage).ExclusiveSum(share.values, share.values);
  starts[threadIdx.x] = share;
  __syncthreads();
  if (index < bins) scratch.order[reinterpret_cast<int32_t*>(starts)[ticket.x] + ticket.y] = index;
}

inline TeamArray<int32_t> order_bins(const RoiProblem& problem, Scratch scratch, cudaStream_t stream) {
  const int64_t bins = problem.bins_per_item(), count_bytes = kPlaces * sizeof(int32_t);
  const OrderScratch parts{{scratch.data, scratch.bytes},
                           {scratch.data + count_bytes, scratch.bytes},
                           {scratch.data + count_bytes + bins * sizeof(int2), scratch.bytes}};
  check(cudaMemset2DAsync(scratch.data, scratch.bytes, 0, count_bytes, problem.items, stream));
  const dim3 grid = batch_grid(ceil_div<int64_t>(bins, kOrderThreads), problem.items);
  count_places<<<grid, kOrderThreads, 0, stream>>>(problem, BinIndex(problem), Places(problem), parts);
  list_bins<<<grid, kOrderThreads, 0, stream>>>(problem.items, bins, parts);
  return parts.order;
}

}  // namespace jaxops::cuda
