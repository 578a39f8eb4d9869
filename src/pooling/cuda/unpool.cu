// Unpooling of any indices. It finds the last position that names each cell, and then moves the winners' values. It
// takes a few planes at a time, so that the table of winners stays in the L2 cache.
#include "cuda/team.cuh"
#include "pooling/cuda/kernels.h"
#include "pooling/cuda/lanes.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 512, kPerThread = 4;
constexpr int64_t kTableEntries = 4 << 20;

// An array of (planes, positions, channels), and the other array, whose positions its entries name.
struct Pairing {
  Radix channels, positions;
  uint32_t others;
};

struct Plan {
  UnpoolProblem problem;
  Pairing values, cells;
  int64_t planes_at_once;
  bool follows_tiles;
};

struct Entry {
  int64_t at;
  int32_t position;
  int64_t other;  // The offset that its name gives in the other array, or -1.
};

// Calls body(entry, read(entry)) for an array's first `size` entries. A thread has several reads in flight.
template <class Read, class Body>
__device__ void for_each_entry(const Pairing& array, int64_t size, const int32_t* names, Read read, Body body) {
  constexpr int64_t kPerBlock = kPerThread * kThreads;
  JAXOPS_ROLLED
  for (int64_t first = blockIdx.x * kPerBlock + threadIdx.x; first < size; first += gridDim.x * kPerBlock) {
    uint32_t named[kPerThread];
    for (int i = 0; i < kPerThread; ++i) named[i] = names[lesser(first + i * kThreads, size - 1)];
    Entry entries[kPerThread];
    for (int i = 0; i < kPerThread; ++i) {
      int64_t at = first + i * kThreads, plane = at;
      const int64_t channel = array.channels.take(plane), position = array.positions.take(plane);
      const int64_t other = (plane * array.others + named[i]) * array.channels.size() + channel;
      entries[i] = {at, static_cast<int32_t>(position), at < size && named[i] < array.others ? other : -1};
    }
    decltype(read(entries[0])) results[kPerThread] = {};
    for (int i = 0; i < kPerThread; ++i) {
      if (entries[i].other >= 0) results[i] = read(entries[i]);
    }
    for (int i = 0; i < kPerThread; ++i) {
      if (entries[i].at < size) body(entries[i], results[i]);
    }
  }
}

// Each of its two endings leaves the table empty for the next planes.
template <class Word>
__global__ void __launch_bounds__(kThreads, 2) table_kernel(const __grid_constant__ Plan plan, int32_t* winners) {
  if (plan.follows_tiles && *winners < kNobody) return;
  const cg::grid_group grid = cg::this_grid();
  const UnpoolProblem& problem = plan.problem;
  const int64_t plane_values = problem.values * problem.channels, plane_cells = problem.cells * problem.channels;
  for (int64_t i = grid.thread_rank(); i < plan.planes_at_once * plane_cells; i += grid.size()) winners[i] = kNobody;

  for (int64_t first = 0; first < problem.planes; first += plan.planes_at_once) {
    const int64_t planes = lesser(plan.planes_at_once, problem.planes - first);
    const int32_t* indices = problem.indices + first * plane_values;
    const Word* source =
        static_cast<const Word*>(problem.source) + first * (problem.adjoint ? plane_cells : plane_values);
    Word* result = static_cast<Word*>(problem.result) + first * (problem.adjoint ? plane_values : plane_cells);
    grid.sync();
    auto claim = [&](Entry value) { return atomicMax(winners + value.other, value.position); };
    for_each_entry(plan.values, planes * plane_values, indices, claim, [](Entry, int32_t) {});
    grid.sync();

    if (!problem.adjoint) {
      auto read = [&](Entry cell) { return __ldg(source + cell.other); };
      for_each_entry(plan.cells, planes * plane_cells, winners, read, [&](Entry cell, Word value) {
        winners[cell.at] = kNobody;
        __stcs(result + cell.at, value);
      });
      continue;
    }
    struct Cell {
      int32_t winner;
      Word value;
    };
    auto read = [&](Entry value) { return Cell{winners[value.other], __ldcs(source + value.other)}; };
    for_each_entry(plan.values, planes * plane_values, indices, read, [&](Entry value, Cell cell) {
      const bool wins = value.other >= 0 && cell.winner == value.position;
      if (wins) winners[value.other] = kNobody;  // Whichever of the two a loser reads, it has lost.
      __stcs(result + value.at, wins ? cell.value : Word{});
    });
  }
}

}  // namespace

void unpool(const UnpoolProblem& problem, int32_t* winners, cudaStream_t stream) {
  const TileOutcome tiles = unpool_in_tiles(problem, winners, stream);
  if (tiles == TileOutcome::kDone) return;
  auto pairing = [&](int32_t positions, uint32_t others) {
    return Pairing{Radix(problem.channels), Radix(greater(positions, 1)), others};
  };
  const int64_t plane = greater(problem.cells, problem.values) * problem.channels;
  const Plan plan{problem, pairing(problem.values, problem.cells), pairing(problem.cells, problem.values),
                  clamp<int64_t>(kTableEntries / plane, 1, problem.planes), tiles == TileOutcome::kAttempted};
  visit_word(problem.value_bytes, [&]<class Word>(Word) {
    const int resident = resident_blocks(reinterpret_cast<const void*>(table_kernel<Word>), kThreads, 0);
    const int64_t blocks = clamp<int64_t>(plan.planes_at_once * plane / (kThreads * kPerThread), 2, resident);
    launch_teams(table_kernel<Word>, blocks, 1, kThreads, 0, stream, plan, winners);
  });
}

}  // namespace jaxops::cuda
