// Sorts unique keys inside a running kernel, with all the blocks of a team. CUB's device-wide sorts take launches of
// their own, and its block sorts leave all but one multiprocessor idle.
//
// It is a many-way merge sort by ranks: a key's place among some sorted runs is the number of smaller keys in them.
#pragma once

#include "common/portable.h"
#include "cuda/team.cuh"

namespace jaxops::cuda {

template <class Key>
__device__ int count_smaller_unsorted(const Key* keys, int begin, int end, Key key) {
  int smaller = 0;
#pragma unroll 16
  for (int i = begin; i < end; ++i) smaller += keys[i] < key;
  return smaller;
}

// Searches the sorted runs that start at begin, begin + spacing, ... before `end`. `run` is a power of two.
template <class Key>
__device__ int count_smaller_in_runs(const Key* keys, int64_t begin, int end, int run, int64_t spacing, Key key) {
  constexpr int kAtOnce = 4;  // Overlaps the searches' loads.
  int smaller = 0;
  for (; begin < end; begin += kAtOnce * spacing) {
    uint32_t at[kAtOnce];
    for (int i = 0; i < kAtOnce; ++i) smaller -= at[i] = lesser<int64_t>(begin + i * spacing, end);
    for (int step = run / 2;; step /= 2) {
      uint32_t reach = greater(step, 1);
      for (int i = 0; i < kAtOnce; ++i) {
        uint32_t probe = at[i] + reach - 1;
        if ((probe < end) & (keys[lesser<uint32_t>(probe, end - 1)] < key)) at[i] += reach;
      }
      if (step == 0) break;
    }
    for (int i = 0; i < kAtOnce; ++i) smaller += at[i];
  }
  return smaller;
}

// Calls emit(place, key) once for each key, with no barrier after. Overwrites `keys` and `spare`.
// `shared` holds an int for each thread of the block, whose number of warps is a power of two.
template <class Key, class Emit>
__device__ void team_sort(Team& team, Key* keys, Key* spare, int count, int* shared, Emit emit) {
  // Each lane places one key. Where warps are to spare, several of them share the counting for the same 32 keys.
  int rows = ceil_div(count, kWarpSize), sharers = block_warps();
  while (sharers > 1 && rows > team.warps() / sharers) sharers /= 2;
  int rows_per_block = block_warps() / sharers, share = warp() % sharers;

  constexpr int kFirstRunPerWarp = 128, kRunsPerWarp = 8;
  for (int64_t run = 1, merged = kFirstRunPerWarp * sharers;; run = merged, merged *= kRunsPerWarp * sharers) {
    bool last_pass = merged >= count;
    for (int first_row = team.block() * rows_per_block; first_row < rows; first_row += team.size() * rows_per_block) {
      int row = first_row + warp() / sharers, i = row * kWarpSize + lane();
      Key key = i < count ? keys[i] : 0;
      int begin = row * kWarpSize & -merged, end = lesser<int64_t>(begin + merged, count), smaller = 0;
      if (row < rows && run == 1) {
        int length = ceil_div(end - begin, sharers), from = begin + share * length;
        smaller = count_smaller_unsorted(keys, from, lesser(from + length, end), key);
      } else if (row < rows) {
        smaller = count_smaller_in_runs(keys, begin + share * run, end, run, sharers * run, key);
      }
      if (sharers > 1) {
        shared[threadIdx.x] = smaller;
        __syncthreads();
        for (int other = 1; share == 0 && other < sharers; ++other) smaller += shared[threadIdx.x + other * kWarpSize];
        __syncthreads();
      }
      if (share != 0 || i >= count) continue;
      if (last_pass) {
        emit(begin + smaller, key);
      } else {
        spare[begin + smaller] = key;
      }
    }
    if (last_pass) return;
    ::cuda::std::swap(keys, spare);
    team.sync();
  }
}

}  // namespace jaxops::cuda
