// Unpooling by tiles. A block finds the winners of a tile of cells in shared memory, and writes each result once.
//
// If a plane is a few tiles, each reads all its indices. Otherwise a survey first finds the span of positions that name
// each tile's cells, which is short for indices that come from pooling.
#include "cuda/team.cuh"
#include "pooling/cuda/kernels.h"
#include "pooling/cuda/lanes.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 512, kInFlight = 8, kRunEntries = kInFlight * kWarpSize;
constexpr int kTileEntries = 12 * 1024;
constexpr int kSectorChannels = 8, kMostChannels = 64;  // Of a tile.
constexpr int kSurveyedChannels = 32;
// Past either of these, the table of unpool.cu is the quicker.
constexpr int kLongestSpan = 6;     // In positions for each cell of the tile.
constexpr int kMostRunRanges = 16;  // That one run of indices may reach across.

// Two running maxima, which both start below kNobody.
struct Span {
  int32_t negated_first, end;
};

// The scratch memory, once each byte has been set to kUnset.
struct Survey {
  static constexpr int kUnset = 0x80;

  int32_t* words;

  __device__ void give_up() const { *words = kNobody; }
  __device__ Span& span(int64_t range) const { return reinterpret_cast<Span*>(words + 1)[range]; }
  static size_t bytes(int64_t ranges) { return sizeof(int32_t) + ranges * sizeof(Span); }
};

// A tile is a few channels of a range of one plane's cells, or of some whole planes. A row is one position of those.
struct Tiling {
  int32_t channels, cells, planes;
  Radix groups, ranges, values;

  Tiling(const UnpoolProblem& problem, int least_channels) : values(greater(problem.values, 1)) {
    const int32_t whole = greater(problem.cells, 1);
    const int fitting = clamp(kTileEntries / whole / kSectorChannels * kSectorChannels, least_channels, kMostChannels);
    channels = lesser<int64_t>(problem.channels, fitting);
    groups = Radix(ceil_div<int64_t>(problem.channels, channels));
    ranges = Radix(ceil_div<int64_t>(whole, kTileEntries / channels));
    cells = ceil_div<int64_t>(whole, ranges.size());
    const int64_t to_fill_device = problem.planes * groups.size() / (4 * multiprocessors());
    planes = clamp<int64_t>(to_fill_device, 1, greater(kTileEntries / channels / whole, 1));
  }
};

// A warp takes a run of one plane's indices, and adds its positions to the spans of all ranges from the least that it
// names to the greatest. The adjoint's results for indices that name no cell are written here.
template <class Word>
__global__ void __launch_bounds__(kThreads)
    survey_kernel(const __grid_constant__ UnpoolProblem problem, const __grid_constant__ Tiling tiling, Radix runs,
                  Radix channels, Survey survey) {
  int64_t plane = int64_t{blockIdx.x} * block_warps() + warp();
  const int64_t size = problem.values * problem.channels;
  int64_t first = runs.take(plane) * kRunEntries, last = lesser(first + kRunEntries, size) - 1;
  if (plane >= problem.planes) return;

  auto entry = [&](int i) { return plane * size + lesser(first + i * kWarpSize + lane(), last); };
  uint32_t cells[kInFlight];
  for (int i = 0; i < kInFlight; ++i) cells[i] = __ldg(problem.indices + entry(i));
  int32_t least = INT32_MAX, greatest = -1;
  for (int i = 0; i < kInFlight; ++i) {
    if (cells[i] < problem.cells) {
      least = lesser<int32_t>(least, cells[i]), greatest = greater<int32_t>(greatest, cells[i]);
    } else if (problem.adjoint) {
      static_cast<Word*>(problem.result)[entry(i)] = {};
    }
  }
  const auto lanes = cg::tiled_partition<kWarpSize>(cg::this_thread_block());
  least = cg::reduce(lanes, least, cg::less<int32_t>());
  greatest = cg::reduce(lanes, greatest, cg::greater<int32_t>());
  if (greatest < 0) return;
  const int32_t first_range = least / tiling.cells, ranges = greatest / tiling.cells - first_range + 1;
  if (ranges > kMostRunRanges) return survey.give_up();
  if (lane() >= ranges) return;
  channels.take(first), channels.take(last);  // Now they are positions.
  Span& span = survey.span(plane * tiling.ranges.size() + first_range + lane());
  atomicMax(&span.negated_first, -first);
  atomicMax(&span.end, last + 1);
}

// Calls use(row, read(row)) for every step-th row from `first`, with several reads in flight.
template <class Read, class Use>
__device__ void for_each_row(uint32_t first, uint32_t end, uint32_t step, Read read, Use use) {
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
    tile_kernel(const __grid_constant__ UnpoolProblem problem, const __grid_constant__ Tiling tiling, Survey survey) {
  __shared__ int32_t winners[kTileEntries];
  int64_t index = blockIdx.x;
  const int32_t lane = threadIdx.x % tiling.channels, step = kThreads / tiling.channels;
  const int64_t channel = tiling.groups.take(index) * tiling.channels + lane;
  const Span span = survey.words ? survey.span(index) : Span{};
  const int32_t first_cell = tiling.ranges.take(index) * tiling.cells;
  const int64_t first_plane = index * tiling.planes;
  const int32_t planes = lesser<int64_t>(tiling.planes, problem.planes - first_plane);
  const int32_t cells = lesser(tiling.cells, problem.cells - first_cell);
  const int32_t first_value = span.end > 0 ? -span.negated_first : 0;
  const int32_t end_value = survey.words ? greater(span.end, 0) : planes * problem.values;
  if (survey.words && end_value - first_value > kLongestSpan * tiling.cells) return survey.give_up();
  for (int i = threadIdx.x; i < planes * cells * tiling.channels; i += kThreads) winners[i] = kNobody;
  __syncthreads();

  const bool is_idle = threadIdx.x >= step * tiling.channels || channel >= problem.channels;
  const uint32_t first_row = is_idle ? INT32_MAX : threadIdx.x / tiling.channels;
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
  for_each_row(first_value + first_row, end_value, step, named, [&](int32_t row, uint32_t cell) {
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
  for_each_row(first_value + first_row, end_value, step, read, [&](int32_t row, Reading reading) {
    if (reading.is_ours) *at(result, row) = reading.word;
  });
}

}  // namespace

TileOutcome unpool_in_tiles(const UnpoolProblem& problem, int32_t* scratch, cudaStream_t stream) {
  if (problem.values > 2 * int64_t{problem.cells} || problem.channels > UINT32_MAX / sizeof(double)) {
    return TileOutcome::kDeclined;
  }
  // A small job has no time to spare for a survey's launches.
  const bool is_small = problem.planes * problem.cells * problem.channels < (1 << 22);
  const bool surveys = problem.values && Tiling(problem, kSectorChannels).ranges.size() > (is_small ? 12 : 4);
  if (surveys && is_small) return TileOutcome::kDeclined;
  const Tiling tiling(problem, surveys ? kSurveyedChannels : kSectorChannels);
  const Survey survey{surveys ? scratch : nullptr};
  const int64_t ranges = tiling.ranges.size() * ceil_div<int64_t>(problem.planes, tiling.planes);
  visit_word(problem.value_bytes, [&]<class Word>(Word) {
    if (surveys) {
      const int64_t runs = ceil_div<int64_t>(problem.values * problem.channels, kRunEntries);
      check(cudaMemsetAsync(scratch, Survey::kUnset, Survey::bytes(ranges), stream));
      survey_kernel<Word><<<ceil_div<int64_t>(runs * problem.planes, kThreads / kWarpSize), kThreads, 0, stream>>>(
          problem, tiling, Radix(runs), Radix(problem.channels), survey);
    }
    tile_kernel<Word><<<tiling.groups.size() * ranges, kThreads, 0, stream>>>(problem, tiling, survey);
  });
  check(cudaGetLastError());
  return surveys ? TileOutcome::kAttempted : TileOutcome::kDone;
}

}  // namespace jaxops::cuda
