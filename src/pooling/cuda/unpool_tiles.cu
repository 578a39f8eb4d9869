// Unpooling in one launch. A block finds the winners of a tile of cells in shared memory, and writes each result once.
// Every tile of a plane reads all its indices, so this is for planes of a few tiles.
#include "pooling/cuda/kernels.h"
#include "pooling/cuda/lanes.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 512, kInFlight = 8;
constexpr int kTileEntries = 12 * 1024;
constexpr int kSectorChannels = 8, kMostChannels = 64;  // Of a tile.
constexpr int kMostRanges = 12;
constexpr int32_t kNobody = -1;

// A tile is a few channels of a range of one plane's cells, or of some whole planes. A row is one position of those.
struct Tiling {
  int32_t channels, cells, planes;
  Radix groups, ranges, values;

  explicit Tiling(const UnpoolProblem& problem) : values(greater(problem.values, 1)) {
    const int32_t whole = greater(problem.cells, 1);
    const int fitting = clamp(kTileEntries / whole / kSectorChannels * kSectorChannels, kSectorChannels, kMostChannels);
    channels = lesser<int64_t>(problem.channels, fitting);
    groups = Radix(ceil_div<int64_t>(problem.channels, channels));
    ranges = Radix(ceil_div<int64_t>(whole, kTileEntries / channels));
    cells = ceil_div<int64_t>(whole, ranges.size());
    const int64_t to_fill_device = problem.planes * groups.size() / (4 * multiprocessors());
    planes = clamp<int64_t>(to_fill_device, 1, greater(kTileEntries / channels / whole, 1));
  }
};

// Calls use(row, read(row)) for every step-th row from `first`, with several reads in flight.
template <class Read, class Use>
__device__ void for_each_row(int32_t first, int32_t end, int32_t step, Read read, Use use) {
  JAXOPS_ROLLED
  for (; first < end; first += kInFlight * step) {
    decltype(read(0)) results[kInFlight];
    for (int i = 0; i < kInFlight; ++i) results[i] = read(lesser(first + i * step, end - 1));
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * step < end) use(first + i * step, results[i]);
    }
  }
}

template <class Word>
__global__ void __launch_bounds__(kThreads, 3)
    tile_kernel(const __grid_constant__ UnpoolProblem problem, const __grid_constant__ Tiling tiling) {
  __shared__ int32_t winners[kTileEntries];
  int64_t index = blockIdx.x;
  const int32_t lane = threadIdx.x % tiling.channels, step = kThreads / tiling.channels;
  const int64_t channel = tiling.groups.take(index) * tiling.channels + lane;
  const int32_t first_cell = tiling.ranges.take(index) * tiling.cells;
  const int64_t first_plane = index * tiling.planes;
  const int32_t planes = lesser<int64_t>(tiling.planes, problem.planes - first_plane);
  const int32_t cells = lesser(tiling.cells, problem.cells - first_cell);
  for (int i = threadIdx.x; i < planes * cells * tiling.channels; i += kThreads) winners[i] = kNobody;
  __syncthreads();

  const bool is_idle = threadIdx.x >= step * tiling.channels || channel >= problem.channels;
  const int32_t first_row = is_idle ? INT32_MAX : threadIdx.x / tiling.channels, value_rows = planes * problem.values;
  const int64_t values_start = first_plane * problem.values * problem.channels + channel;
  const int64_t cells_start = (first_plane * problem.cells + first_cell) * problem.channels + channel;
  auto at = [&](auto* start, int32_t row) { return offset_by(start, row, problem.channels * sizeof(*start)); };
  auto winner = [&](int32_t cell_row) -> int32_t& { return winners[cell_row * tiling.channels + lane]; };
  auto named = [&](int32_t row) { return static_cast<uint32_t>(__ldg(at(problem.indices + values_start, row))); };
  auto is_here = [&](uint32_t cell) { return cell - first_cell < cells; };
  auto row_of = [&](int32_t row, uint32_t cell) -> int32_t {
    int64_t plane = row;
    tiling.values.take(plane);
    return plane * cells + cell - first_cell;
  };
  for_each_row(first_row, value_rows, step, named, [&](int32_t row, uint32_t cell) {
    if (is_here(cell)) atomicMax(&winner(row_of(row, cell)), row);
  });
  __syncthreads();

  const Word* source = static_cast<const Word*>(problem.source) + (problem.adjoint ? cells_start : values_start);
  Word* result = static_cast<Word*>(problem.result) + (problem.adjoint ? values_start : cells_start);
  if (!problem.adjoint) {
    auto read = [&](int32_t row) { return winner(row) == kNobody ? Word{} : __ldg(at(source, winner(row))); };
    return for_each_row(first_row, planes * cells, step, read,
                        [&](int32_t row, Word word) { *at(result, row) = word; });
  }
  struct Reading {
    bool is_ours;  // The first range takes the indices that name no cell.
    Word word;
  };
  auto read = [&](int32_t row) -> Reading {
    const uint32_t cell = named(row);
    if (!is_here(cell)) return {first_cell == 0 && cell >= problem.cells, Word{}};
    return {true, winner(row_of(row, cell)) == row ? __ldg(at(source, row_of(row, cell))) : Word{}};
  };
  for_each_row(first_row, value_rows, step, read, [&](int32_t row, Reading reading) {
    if (reading.is_ours) *at(result, row) = reading.word;
  });
}

}  // namespace

bool suits_tiles(const UnpoolProblem& problem) {
  return problem.values <= 2 * int64_t{problem.cells} && problem.channels <= UINT32_MAX / sizeof(double) &&
         Tiling(problem).ranges.size() <= kMostRanges;
}

void unpool_in_tiles(const UnpoolProblem& problem, cudaStream_t stream) {
  const Tiling tiling(problem);
  const int64_t blocks = tiling.groups.size() * tiling.ranges.size() * ceil_div<int64_t>(problem.planes, tiling.planes);
  visit_word(problem.value_bytes,
             [&]<class Word>(Word) { tile_kernel<Word><<<blocks, kThreads, 0, stream>>>(problem, tiling); });
  check(cudaGetLastError());
}

}  // namespace jaxops::cuda
