// Sorts unique keys inside a running kernel, with all the blocks of a team. CUB's device-wide sorts take launches of
// their own, and its block sorts leave all but one multiprocessor idle.
//
// It is a many-way merge sort by ranks: a key's place among some sorted runs is the number of smaller keys in them.
#pragma once

#include "common/portable.h"
#include "cuda/team.cuh"

namespace jaxops::cuda {

// Shared memory for the 32 keys that some warps are placing. A block needs one for each warp.
template <class Key>
struct SortRow {
  Key keys[kWarpSize];
  int tallies[kWarpSize + 1];
};

// One of the `sharers` warps that work on a row.
struct Share {
  int index, sharers;
};

// Sorts the row into shared memory. Then each key from `begin` to `end` is tallied in the gap of the row that it
// falls in, which takes six comparisons and not 32. Returns the number of keys less than row.keys[lane()].
template <class Key>
__device__ int count_smaller_unsorted(const Key* keys, int begin, int end, Key key, SortRow<Key>& row, Share share) {
  constexpr int kAtOnce = 4;
  const int stride = share.sharers * kWarpSize;
  Key others[kAtOnce];
  auto fetch = [&](int at) {
    for (int i = 0; i < kAtOnce; ++i) others[i] = at + i * stride < end ? keys[at + i * stride] : 0;
  };
  int at = begin + share.index * kWarpSize + lane();
  fetch(at);

  JAXOPS_ROLLED
  for (int source = share.index; source < kWarpSize; source += share.sharers) {
    int place = __popc(__ballot_sync(kAllLanes, key < shuffle(key, source)));
    if (lane() == source) row.keys[place] = key;
  }
  if (share.index == 0) row.tallies[lane()] = 0;
  __syncthreads();
  while (at < end) {
    int gaps[kAtOnce];
    for (int i = 0; i < kAtOnce; ++i) gaps[i] = count_less(row.keys, others[i] + 1);
    for (int i = 0; i < kAtOnce; ++i) {
      if (at + i * stride < end) atomicAdd(&row.tallies[gaps[i]], 1);
    }
    fetch(at += kAtOnce * stride);
  }
  __syncthreads();
  return cg::inclusive_scan(this_warp(), row.tallies[lane()]);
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

// Adds up the sharers' counts.
template <class Key>
__device__ int sum_shares(int count, SortRow<Key>& row, Share share) {
  if (share.sharers == 1) return count;
  if (share.index == 0) row.tallies[lane()] = 0;
  __syncthreads();
  atomicAdd(&row.tallies[lane()], count);
  __syncthreads();
  return row.tallies[lane()];
}

// Calls emit(place, key) once for each key, with no barrier after. Overwrites `keys` and `spare`.
// The 32 greatest values of Key are reserved.
template <class Key, class Emit>
__device__ void team_sort(Team& team, Key* keys, Key* spare, int count, SortRow<Key>* shared, Emit emit) {
  // Each lane places one key. Where warps are to spare, several of them share the counting for a row of 32.
  int rows = ceil_div(count, kWarpSize), sharing = block_bits() - 5;
  while (sharing > 0 && rows > team.warps() >> sharing) --sharing;
  const Share share{warp() & ((1 << sharing) - 1), 1 << sharing};
  const int rows_per_block = block_warps() >> sharing;
  SortRow<Key>& row = shared[warp() >> sharing];

  // A longer first run is worth it where it saves a second pass.
  constexpr int kFirstRunPerWarp = 256, kOnlyRunPerWarp = 1024, kRunsPerWarp = 8;
  int64_t merged = (count <= kOnlyRunPerWarp << sharing ? kOnlyRunPerWarp : kFirstRunPerWarp) << sharing;
  for (int64_t run = 1;; run = merged, merged *= kRunsPerWarp << sharing) {
    bool last_pass = merged >= count;
    for (int first_row = team.block() * rows_per_block; first_row < rows; first_row += team.size() * rows_per_block) {
      int start = (first_row + (warp() >> sharing)) * kWarpSize, i = start + lane();
      int begin = start & -merged, end = start < count ? lesser<int64_t>(begin + merged, count) : 0;
      Key key = i < count ? keys[i] : ~Key(lane());
      int place = begin;
      if (run == 1) {
        place += count_smaller_unsorted(keys, begin, end, key, row, share);
        key = row.keys[lane()];
      } else {
        place += sum_shares(count_smaller_in_runs(keys, begin + share.index * run, end, run, run << sharing, key), row,
                            share);
      }
      if (share.index == 0 && i < count) last_pass ? emit(place, key) : void(spare[place] = key);
      __syncthreads();
    }
    if (last_pass) return;
    ::cuda::std::swap(keys, spare);
    team.sync();
  }
}

}  // namespace jaxops::cuda
