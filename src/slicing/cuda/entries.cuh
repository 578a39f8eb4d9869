// How groups of threads go through the entries of CSR rows.
#pragma once

#include <bit>

#include "cuda/access.cuh"
#include "slicing/cuda/atomics.cuh"
#include "slicing/problems.h"

namespace jaxops::cuda {

inline constexpr int kTileThreads = 128;
inline constexpr int kMinBlocks = 8;      // On a multiprocessor, which caps the registers.
inline constexpr int kEntriesAtOnce = 8;  // That a thread loads before it uses the first.

template <bool kAdjoint, class Index, class Value>
__device__ void add_indexed(const Entries<Value>& entries, SumOf<Value>* cells, int lane, int lanes) {
  const Columns<Index> taken(entries);
  const Index* columns = static_cast<const Index*>(entries.columns.data) + lane;
  Value* stored = entries.values + lane;
  JAXOPS_ROLLED
  for (int64_t left = entries.count - lane; left > 0; left -= kEntriesAtOnce * lanes) {
    const int reach = lesser<int64_t>(left, INT32_MAX);
    Index distances[kEntriesAtOnce];
    Value values[kEntriesAtOnce];
    bool takes_any = false;
    for (int i = 0; i < kEntriesAtOnce; ++i) {
      distances[i] = i * lanes < reach ? __ldg(columns + i * lanes) - taken.first : taken.count;
      takes_any |= distances[i] < taken.count;
    }
    if (takes_any) {
      for (int i = 0; i < kEntriesAtOnce; ++i) {
        if (distances[i] >= taken.count) continue;
        if constexpr (kAdjoint) {
          values[i] = cells[distances[i]];
        } else {
          values[i] = stored[i * lanes];
        }
      }
      for (int i = 0; i < kEntriesAtOnce; ++i) {
        if (distances[i] >= taken.count) continue;
        if constexpr (kAdjoint) {
          add_atomically(stored + i * lanes, values[i]);
        } else {
          add_atomically(cells + distances[i], to_sum(values[i]));
        }
      }
    }
    columns += kEntriesAtOnce * lanes;
    stored += kEntriesAtOnce * lanes;
  }
}

// A group of `lanes` threads adds each entry that is taken to its cell in `line`, or for the adjoint, the reverse.
template <bool kAdjoint, class Value>
__device__ void add_entries(const Entries<Value>& entries, SumOf<Value>* line, int lane, int lanes) {
  entries.columns.is_wide ? add_indexed<kAdjoint, uint64_t>(entries, line + entries.first_cell, lane, lanes)
                          : add_indexed<kAdjoint, uint32_t>(entries, line + entries.first_cell, lane, lanes);
}

// How a block shares the rows of a tile among its threads.
struct RowGroups {
  int log_lanes;         // Of the threads that share a row.
  int64_t most_entries;  // Longer rows are left out.

  // As many lanes as a tile of `lines` leaves for each, and enough to load a usual row at once. Where rows
  // are many, they get fewer, because each lane has to find its row.
  static RowGroups of(const CsrProblem& problem, int64_t lines) {
    const int64_t steps = problem.windows.lines * problem.mean_entries() > (1 << 21) ? 4 : 1;
    const uint64_t for_row = std::bit_ceil<uint64_t>(ceil_div(problem.mean_entries(), steps * kEntriesAtOnce));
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
  for (int64_t line = first_line + (threadIdx.x >> groups.log_lanes); line * width < cells.end;
       line += groups.count()) {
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
