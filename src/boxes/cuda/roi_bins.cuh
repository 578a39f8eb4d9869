// How kernels with a few neighbouring threads for each bin share out an item.
#pragma once

#include <bit>

#include "boxes/roi_sampling.h"
#include "common/ratio.h"
#include "cuda/access.cuh"

namespace jaxops::cuda {

// Of a row, so that their loads overlap. Two samples never have more.
inline constexpr int kTapsAtOnce = 4;

struct Bin {
  int32_t box, row, column;
};

// Takes a bin's flat index within its item apart.
struct BinIndex {
  Ratio box_of, row_of;

  explicit BinIndex(const RoiProblem& problem)
      : box_of(Ratio::at_most(1, problem.bins_per_box())), row_of(Ratio::at_most(1, problem.columns)) {}

  __device__ Bin split(const RoiProblem& problem, int32_t index) const {
    const int32_t box = box_of(index), within = index - box * problem.bins_per_box(), row = row_of(within);
    return {box, row, within - row * problem.columns};
  }
};

// A block has some bins and a slice of their channels. Blocks finish one slice before the next, so that it stays in the
// cache.
struct BinBlocks {
  BinIndex index;
  int lane_bits;  // A bin has that power of two of threads.
  int32_t bins, channels, per_slice;
  Ratio slice_of;

  BinBlocks(const RoiProblem& problem, int lanes, int32_t bins, int32_t channels)
      : index(problem),
        lane_bits(std::countr_zero<unsigned>(lanes)),
        bins(bins),
        channels(channels),
        per_slice(ceil_div<int64_t>(problem.bins_per_item(), bins)),
        slice_of(Ratio::at_most(1, per_slice)) {}

  dim3 grid(const RoiProblem& problem) const {
    return batch_grid(per_slice * ceil_div<int64_t>(problem.channels, channels), problem.items);
  }

  __device__ int32_t first_bin() const { return (blockIdx.x - slice_of(blockIdx.x) * per_slice) * bins; }
  __device__ int32_t first_channel() const { return slice_of(blockIdx.x) * channels; }
  __device__ int group() const { return threadIdx.x >> lane_bits; }
  __device__ int lane() const { return threadIdx.x & ((1 << lane_bits) - 1); }
};

inline int lanes_for(int64_t channels, int each, int most) {
  return std::bit_ceil<unsigned>(lesser<int64_t>(ceil_div<int64_t>(channels, each), most));
}

}  // namespace jaxops::cuda
