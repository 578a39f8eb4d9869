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
      const int64_t end =
          first[level] + (int64_t{(map.height >> side_bits >> kBandBits) + 1} * columns(map) << kBandBits);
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
  TeamArray<uint32_t> arrivals;
};

// A counting sort, by a team for each item.
__global__ void __launch_bounds__(kOrderThreads)
    order_kernel(const __grid_constant__ RoiProblem problem, BinIndex bins, const __grid_constant__ Places places,
                 const __grid_constant__ OrderScratch scratch) {
  using Scan = cub::BlockScan<int32_t, kOrderThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  using Share = Pack<int32_t, kPlaces / kOrderThreads>;
  __shared__ Scan::TempStorage storage;
  __shared__ Share starts[kOrderThreads];
  const int64_t count = problem.bins_per_item();
  Team::fill(scratch.counts.get(), kPlaces, 0);
  Team team(scratch.arrivals, [&] {
    Team::for_each(count, [&](int64_t index) {
      const Bin bin = bins.split(problem, index);
      scratch.tickets[index].x =
          places.of(problem, Roi<float>::of(problem, problem.boxes_of<float>(batch_item())[bin.box]), bin);
    });
  });
  team.for_each(count, [&](int64_t index) {
    // One atomic for all the lanes of a place, as padding can put most bins in one.
    const int32_t place = scratch.tickets[index].x;
    const auto sharers = cg::labeled_partition(cg::coalesced_threads(), place);
    const int32_t first = sharers.thread_rank() == 0 ? atomicAdd(&scratch.counts[place], sharers.size()) : 0;
    scratch.tickets[index].y = sharers.shfl(first, 0) + sharers.thread_rank();
  });
  team.sync();

  Share share = reinterpret_cast<const Share*>(scratch.counts.get())[threadIdx.x];
  Scan(storage).ExclusiveSum(share.values, share.values);
  starts[threadIdx.x] = share;
  __syncthreads();
  team.for_each(count, [&](int64_t index) {
    const int2 ticket = scratch.tickets[index];
    scratch.order[reinterpret_cast<const int32_t*>(starts)[ticket.x] + ticket.y] = index;
  });
}

// There must be no more items than multiprocessors.
inline TeamArray<int32_t> order_bins(const RoiProblem& problem, Scratch scratch, cudaStream_t stream) {
  const int64_t bins = problem.bins_per_item();
  OrderScratch parts;
  Carving carving(scratch);
  carving.place(parts.counts, kPlaces), carving.place(parts.tickets, bins), carving.place(parts.order, bins),
      carving.place(parts.arrivals, 1);
  const int64_t blocks = lesser<int64_t>(ceil_div<int64_t>(bins, kOrderThreads), multiprocessors() / problem.items);
  launch_teams(order_kernel, blocks, problem.items, kOrderThreads, 0, stream, problem, BinIndex(problem),
               Places(problem), parts);
  return parts.order;
}

}  // namespace jaxops::cuda
