// Windows of CSR matrices, and their adjoint. A first launch gives each block a tile of the windows, which it builds in
// shared memory and writes once. That leaves out the long rows, which a second launch shares among all its warps.
#include "cuda/team.cuh"
#include "slicing/cuda/entries.cuh"
#include "slicing/cuda/kernels.h"

namespace jaxops::cuda {
namespace {

constexpr int kTileBytes = 16 * 1024;  // Of sums, in shared memory.
constexpr int kLongRowSteps = 64;  // A row is long if it has more entries than this for each of its group's threads.
constexpr int kChunkEntries = kEntriesAtOnce * kWarpSize;  // What a warp takes of a long row at a time.

struct LongLine {
  int64_t line, first_chunk;
};

struct Plan {
  CsrProblem problem;
  RowGroups groups;
  int64_t tile_lines, tile_width;  // Either whole lines, or a part of one.
  Radix parts;                     // Of a line.
  int scouts;                      // The first blocks have no tile, but look for long lines,
  uint8_t* sightings;              // and each notes here whether it saw one.
  unsigned long long* tally;       // The chunks of the long lines in its high half, and their number in its low.
  LongLine* long_lines;            // In the order of their chunks.
  void* sums;                      // Where the long lines add up, in the layout of the cells.
};

template <class Value>
__device__ Entries<Value> entries_of(const CsrProblem& problem, int64_t line) {
  return problem.entries<Value>(problem.windows.origin(line), {0, problem.windows.width});
}

// The first `blocks` call visit(line, its number of entries) for each long line.
template <class Visit>
__device__ void for_each_long_line(const Plan& plan, int blocks, Visit visit) {
  JAXOPS_ROLLED
  for (int64_t line = blockIdx.x * kTileThreads + threadIdx.x; line < plan.problem.windows.lines;
       line += blocks * kTileThreads) {
    const int64_t count = entries_of<char>(plan.problem, line).count;
    if (count > plan.groups.most_entries) visit(line, count);
  }
}

// Spares the second launch its search, and the wait for all its blocks, if there is nothing to find.
__device__ void scout(const Plan& plan) {
  bool has_seen = false;
  for_each_long_line(plan, plan.scouts, [&](int64_t, int64_t) { has_seen = true; });
  has_seen = __syncthreads_or(has_seen);
  if (threadIdx.x == 0) plan.sightings[blockIdx.x] = has_seen;
  if (threadIdx.x == 0 && blockIdx.x == 0) *plan.tally = 0;
}

template <bool kAdjoint, class Value>
__global__ void __launch_bounds__(kTileThreads, kMinBlocks) tile_kernel(const __grid_constant__ Plan plan) {
  const Windows& windows = plan.problem.windows;
  if (blockIdx.x < plan.scouts) return scout(plan);
  int64_t index = blockIdx.x - plan.scouts;
  const int64_t left = plan.parts.take(index) * plan.tile_width, first_line = index * plan.tile_lines;
  const int64_t last_line = lesser(first_line + plan.tile_lines, windows.lines) - 1;
  const Interval cells{first_line * windows.width + left,
                       last_line * windows.width + lesser(left + plan.tile_width, windows.width)};
  Value* const first = static_cast<Value*>(plan.problem.cells) + cells.begin;
  if constexpr (kAdjoint) {
    add_tile<true, Value>(plan.problem, plan.groups, first_line, cells, first);
  } else {
    // The tile starts as far into a pack as its place in the result does, so that both move as whole packs.
    constexpr int kCount = 16 / sizeof(SumOf<Value>);
    using Values = Pack<Value, kCount>;
    const int offset = reinterpret_cast<uintptr_t>(first) / sizeof(Value) % kCount, end = offset + cells.size();
    const SumOf<Value>* tile = fill_tile<Value>(plan.problem, plan.groups, first_line, cells, offset);
    JAXOPS_ROLLED
    for (int i = threadIdx.x * kCount; i < end; i += kTileThreads * kCount) {
      const auto sums = *reinterpret_cast<const Pack<SumOf<Value>, kCount>*>(tile + i);
      Values values;
      for (int j = 0; j < kCount; ++j) values[j] = from_sum<Value>(sums[j]);
      if (i >= offset && i + kCount <= end) {
        *reinterpret_cast<Values*>(first + (i - offset)) = values;
        continue;
      }
      for (int j = 0; j < kCount; ++j) {
        if (i + j >= offset && i + j < end) first[i + j - offset] = values[j];
      }
    }
  }
}

template <bool kAdjoint, class Value>
__global__ void __launch_bounds__(kTileThreads, kMinBlocks) long_rows_kernel(const __grid_constant__ Plan plan) {
  const CsrProblem& problem = plan.problem;
  const cg::grid_group grid = cg::this_grid();
  const int64_t thread = grid.thread_rank(), threads = grid.size();
  if (!__syncthreads_or(threadIdx.x < plan.scouts && plan.sightings[threadIdx.x])) return;

  for_each_long_line(plan, gridDim.x, [&](int64_t line, int64_t count) {
    const uint64_t ticket = atomicAdd(plan.tally, ceil_div<uint64_t>(count, kChunkEntries) << 32 | 1);
    plan.long_lines[static_cast<uint32_t>(ticket)] = {line, static_cast<int64_t>(ticket >> 32)};
  });
  grid.sync();
  const int64_t long_lines = static_cast<uint32_t>(*plan.tally), chunks = *plan.tally >> 32;

  // Calls visit(entries, the first cell of their line) for each of this warp's chunks.
  auto for_each_chunk = [&](auto visit) {
    JAXOPS_ROLLED
    for (int64_t chunk = thread / kWarpSize; chunk < chunks; chunk += threads / kWarpSize) {
      int64_t low = 0;
      for (int64_t high = long_lines; high - low > 1;) {
        const int64_t middle = (low + high) / 2;
        plan.long_lines[middle].first_chunk <= chunk ? low = middle : high = middle;
      }
      const LongLine owner = plan.long_lines[low];
      const Entries<Value> entries = entries_of<Value>(problem, owner.line);
      const int64_t begin = (chunk - owner.first_chunk) * kChunkEntries;
      visit(entries.part({begin, lesser(begin + kChunkEntries, entries.count)}), owner.line * problem.windows.width);
    }
  };
  const int lane = thread % kWarpSize;
  Value* const cells = static_cast<Value*>(problem.cells);
  if constexpr (std::is_same_v<Value, SumOf<Value>>) {
    for_each_chunk(
        [&](Entries<Value> entries, int64_t start) { add_entries<kAdjoint>(entries, cells + start, lane, kWarpSize); });
  } else {
    // Values that are too narrow for atomics, or would round at each, add up elsewhere.
    enum Pass { kClear, kAdd, kNarrow };
    SumOf<Value>* const sums = static_cast<SumOf<Value>*>(plan.sums);
    JAXOPS_ROLLED
    for (int pass = kClear; pass <= kNarrow; ++pass) {
      if (pass > kClear) grid.sync();
      for_each_chunk([&](Entries<Value> entries, int64_t start) {
        JAXOPS_ROLLED
        for (int i = lane; i < entries.count; i += kWarpSize) {
          const uint64_t distance = entries.columns[i] - entries.first_column;
          if (distance >= entries.width) continue;
          const int64_t cell = start + entries.first_cell + distance;
          if (pass == kClear) sums[cell] = 0;
          if (pass == kAdd) add_atomically(sums + cell, to_sum(entries.values[i]));
          if (pass == kNarrow) cells[cell] = from_sum<Value>(sums[cell]);
        }
      });
    }
  }
}

Plan make_plan(const CsrProblem& problem, CsrScratch scratch) {
  const Windows& windows = problem.windows;
  // Smaller tiles where the largest would leave the device idle. The adjoint's need no memory.
  const int64_t most_cells = kTileBytes / greater(problem.type.bytes, 4);
  const int64_t filling = windows.cells() / (4 * multiprocessors());
  const int64_t tile_cells = problem.adjoint ? INT64_MAX / 2 : clamp(filling, most_cells / 4, most_cells);
  Plan plan{.problem = problem, .sums = scratch.sums};
  plan.parts = Radix(ceil_div(windows.width, tile_cells));
  plan.tile_width = ceil_div(windows.width, plan.parts.size());
  const int64_t fitting = std::bit_floor<uint64_t>(clamp<int64_t>(tile_cells / plan.tile_width, 1, kTileThreads));
  plan.groups = RowGroups::of(problem, plan.parts.size() > 1 ? 1 : fitting);
  plan.tile_lines = plan.groups.count();

  // The tally's count of chunks wraps only after 2^41 entries, and would then cause no bad access.
  if (windows.lines <= UINT32_MAX) {
    // A line of many parts is scanned for each.
    plan.groups.most_entries = (plan.parts.size() > 8 ? kEntriesAtOnce : kLongRowSteps) * plan.groups.lanes();
  }
  if (problem.slots > plan.groups.most_entries) {
    plan.scouts = lesser<int64_t>(ceil_div<int64_t>(windows.lines, kTileThreads), kTileThreads);
  }
  plan.tally = static_cast<unsigned long long*>(scratch.long_lines);
  plan.long_lines = static_cast<LongLine*>(scratch.long_lines) + 1;
  plan.sightings = reinterpret_cast<uint8_t*>(plan.long_lines + windows.lines);
  return plan;
}

template <bool kAdjoint, class Value>
void launch(const Plan& plan, cudaStream_t stream) {
  const int64_t tiles = ceil_div(plan.problem.windows.lines, plan.tile_lines) * plan.parts.size();
  const size_t shared_bytes = kAdjoint ? 0 : plan.tile_lines * plan.tile_width * sizeof(SumOf<Value>) + 32;
  tile_kernel<kAdjoint, Value><<<plan.scouts + tiles, kTileThreads, shared_bytes, stream>>>(plan);
  check(cudaGetLastError());
  if (!plan.scouts) return;

  const auto kernel = long_rows_kernel<kAdjoint, Value>;
  const int blocks =
      lesser(resident_blocks(reinterpret_cast<const void*>(kernel), kTileThreads, 0), kMinBlocks * multiprocessors());
  launch_teams(kernel, blocks, 1, kTileThreads, 0, stream, plan);
}

}  // namespace

void slice_csr(const CsrProblem& problem, CsrScratch scratch, cudaStream_t stream) {
  const Plan plan = make_plan(problem, scratch);
  problem.adjoint ? visit_gradient(problem.type, [&]<class Value>(Value) { launch<true, Value>(plan, stream); })
                  : visit_value(problem.type, [&]<class Value>(Value) { launch<false, Value>(plan, stream); });
}

}  // namespace jaxops::cuda
