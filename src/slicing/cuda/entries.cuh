// How groups of threads go through the entries of CSR rows.
#pragma once

#include <bit>

#include "cuda/access.cuh"
#include "slicing/problems.h"

namespace jaxops::cuda {

inline constexpr int kTileThreads = 256;
inline constexpr int kTileBytes = 32 * 1024;  // Of sums, in shared memory.
inline constexpr int kEntriesAtOnce = 4;      // That a thread loads before it uses the first.

template <class Sum>
__device__ void add_atomically(Sum* to, Sum value) {
  atomicAdd(to, value);
}

template <class Real>
__device__ void add_atomically(Complex<Real>* to, Complex<Real> value) {
  atomicAdd(&to->real, value.real);
  atomicAdd(&to->imaginary, value.imaginary);
}

// A group of `lanes` threads adds each entry that is taken to its cell in `line`, or for the adjoint, the reverse.
template <bool kAdjoint, class Value>
__device__ void add_entries(const Entries<Value>& entries, SumOf<Value>* line, int lane, int lanes) {
  SumOf<Value>* const cells = line + entries.first_cell;
  JAXOPS_ROLLED
  for (int64_t first = lane; first < entries.count; first += kEntriesAtOnce * lanes) {
    uint64_t distances[kEntriesAtOnce];
    Value values[kEntriesAtOnce];
    for (int i = 0; i < kEntriesAtOnce; ++i) {
      const int64_t entry = first + i * lanes;
      distances[i] = entry < entries.count ? entries.distance(entries.columns[entry]) : entries.width;
    }
    for (int i = 0; i < kEntriesAtOnce; ++i) {
      if (distances[i] >= entries.width) continue;
      if constexpr (kAdjoint) {
        values[i] = cells[distances[i]];
      } else {
        values[i] = entries.values[first + i * lanes];
      }
    }
    for (int i = 0; i < kEntriesAtOnce; ++i) {
      if (distances[i] >= entries.width) continue;
      if constexpr (kAdjoint) {
        add_atomically(entries.values + first + i * lanes, values[i]);
      } else {
        add_atomically(cells + distances[i], to_sum(values[i]));
      }
    }
  }
}

// How a block shares the rows of a tile among its threads.
struct RowGroups {
  int log_lanes;         // Of the threads that share a row.
  int64_t most_entries;  // Longer rows are left out.

  // As many lanes as a tile of `lines` leaves for each, and enough to load a usual row at once.
  static RowGroups of(const CsrProblem& problem, int64_t lines) {
    const uint64_t for_row = std::bit_ceil<uint64_t>(ceil_div<int64_t>(problem.mean_entries(), kEntriesAtOnce));
    const uint64_t lanes = clamp<uint64_t>(for_row, kTileThreads / std::bit_ceil<uint64_t>(lines), kTileThreads);
    return {std::countr_zero(lanes), INT64_MAX};
  }

  JAXOPS_SHARED int lanes() const { return 1 << log_lanes; }
  JAXOPS_SHARED int count() const { return kTileThreads >> log_lanes; }
};

// The block calls add_entries for each line that has some of `cells`. `tile` stands for the first of those cells.
template <bool kAdjoint, class Value>
__device__ void add_tile(const CsrProblem& problem, RowGroups groups, int64_t first_line, Interval cells,
                         SumOf<Value>* tile) {
  const int64_t width = problem.windows.width;
  JAXOPS_ROLLED
  for (int64_t line = first_line + (threadIdx.x >> groups.log_lanes); line * width < cells.end; line += groups.count()) {
    const int64_t start = line * width;
    const Interval part{greater<int64_t>(cells.begin - start, 0), lesser(cells.end - start, width)};
    Entries<Value> entries = problem.entries<Value>(problem.windows.origin(line), part);
    if (entries.count > groups.most_entries) continue;
    entries.first_cell += start - cells.begin;
    add_entries<kAdjoint>(entries, tile, threadIdx.x & (groups.lanes() - 1), groups.lanes());
  }
}

// The block makes `cells` dense in its shared memory, from position `offset` on, and returns all of that memory.
template <class Value>
__device__ SumOf<Value>* fill_tile(const CsrProblem& problem, RowGroups groups, int64_t first_line, Interval cells,
                                   int offset = 0) {
  extern __shared__ uint4 tile_words[];
  const int words = ceil_div<int>((offset + cells.size()) * sizeof(SumOf<Value>), sizeof(uint4));
  JAXOPS_ROLLED
  for (int i = threadIdx.x; i < words; i += kTileThreads) tile_words[i] = {};
  __syncthreads();
  SumOf<Value>* const tile = reinterpret_cast<SumOf<Value>*>(tile_words);
  add_tile<false, Value>(problem, groups, first_line, cells, tile + offset);
  __syncthreads();
  return tile;
}

}  // namespace jaxops::cuda
