// RoI align for many channels last. A block lists its bins' taps once, in shared memory, and then only reads
// and adds.
#include "boxes/cuda/kernels.h"
#include "boxes/cuda/roi_order.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 128, kSharedBytes = 32 * 1024;
constexpr int kPackBytes = 16, kMaxLanes = 8;  // So that a bin's threads read a cache line at once.

using Run = Pack<Tap<float>, kTapsAtOnce>;

template <class Pixel>
struct alignas(16) ListedBin {
  const Pixel* map;
  Pixel* pooled;
  int32_t counts[2];  // Of its taps on y and x. More than the capacity means that they are incomplete.
  int32_t index;
};

// What a thread holds of a bin: kPacks packs of kWidth channels, with the other lanes' between them.
template <class Pixel, int kWidth, int kPacks>
struct Sums {
  static constexpr int kSpacing = kMaxLanes * kWidth;
  using Pixels = Pack<Pixel, kWidth>;

  Pack<float, kWidth> packs[kPacks] = {};

  // Both cells are flat within the map. A tap without weight is not read.
  template <int kTaps>
  __device__ void add(const Pixel* map, uint32_t cell_bytes, Tap<float> row, const Pack<Tap<float>, kTaps>& run) {
    Pixels loaded[kTaps][kPacks];
#pragma unroll
    for (int t = 0; t < kTaps; ++t) {
      const Pixel* cell = offset_by(map, row.cell + run[t].cell, cell_bytes);
      for (int i = 0; i < kPacks; ++i) {
        loaded[t][i] = t == 0 || run[t].weight != 0 ? Pixels::load(cell + i * kSpacing) : Pixels{};
      }
    }
#pragma unroll
    for (int t = 0; t < kTaps; ++t) {
      for (int i = 0; i < kPacks; ++i) {
        for (int c = 0; c < kWidth; ++c) packs[i][c] += row.weight * run[t].weight * to_real<float>(loaded[t][i][c]);
      }
    }
  }

  __device__ void store(Pixel* bin) const {
#pragma unroll
    for (int i = 0; i < kPacks; ++i) from_reals<Pixel>(packs[i]).store(bin + i * kSpacing);
  }
};

template <class Pixel>
__device__ void list_axis(const RoiProblem& problem, Bin bin, bool is_x, ListedBin<Pixel>& listed, Tap<float>* taps,
                          int32_t capacity) {
  const auto roi = Roi<float>::of(problem, problem.boxes_of<float>(batch_item())[bin.box]);
  const int32_t stride = is_x ? 1 : problem.levels[roi.level].width;
  Taps<float> along(roi.axis(problem, is_x), is_x ? bin.column : bin.row);
  int32_t count = 0;
  JAXOPS_ROLLED
  for (; count < capacity && !along.done(); ++count) {
    const Tap<float> tap = along.next();
    taps[count] = {tap.cell * stride, tap.weight};
  }
  listed.counts[is_x] = count + !along.done();
  JAXOPS_ROLLED
  for (; count % kTapsAtOnce; ++count) taps[count] = {};
  if (is_x) listed.map = problem.features<Pixel>(roi.level, batch_item());
}

// For a bin with too many taps to list.
template <class Pixel, int kWidth, int kPacks>
__device__ void add_unlisted(const RoiProblem& problem, Bin bin, const Pixel* map, Sums<Pixel, kWidth, kPacks>& sums) {
  const auto roi = Roi<float>::of(problem, problem.boxes_of<float>(batch_item())[bin.box]);
  for (Taps<float> down(roi.axis(problem, false), bin.row); !down.done();) {
    Tap<float> row = down.next();
    row.cell *= problem.levels[roi.level].width;
    for (Taps<float> across(roi.axis(problem, true), bin.column); !across.done();) {
      sums.add(map, problem.channels * sizeof(Pixel), row, Pack<Tap<float>, 1>{across.next()});
    }
  }
}

template <class Pixel, int kWidth, int kPacks>
__global__ void __launch_bounds__(kThreads, kPacks > 1 ? 4 : 8)
    listed_kernel(const __grid_constant__ RoiProblem problem, const __grid_constant__ BinBlocks blocks,
                  int32_t capacity, TeamArray<int32_t> order) {
  using Own = Sums<Pixel, kWidth, kPacks>;
  extern __shared__ uint4 memory[];
  auto* listed = reinterpret_cast<ListedBin<Pixel>*>(memory);
  auto* taps = reinterpret_cast<Tap<float>*>(listed + blocks.bins);
  if (batch_item() >= problem.items) return;
  const int32_t first = blocks.first_bin(), count = lesser(blocks.bins, problem.bins_per_item() - first);

  for (int i = threadIdx.x; i < 2 * count; i += kThreads) {
    const int32_t index = order.first ? order[first + i / 2] : first + i / 2;
    ListedBin<Pixel>& bin = listed[i / 2];
    list_axis(problem, blocks.index.split(problem, index), i % 2, bin, taps + i * capacity, capacity);
    if (i % 2) bin.pooled = problem.bins<Pixel>(batch_item(), 0) + index * problem.channels, bin.index = index;
  }
  __syncthreads();

  const int32_t end = lesser<int32_t>(blocks.first_channel() + blocks.channels, problem.channels);
  auto for_each_share = [&](bool are_listed, auto add) {
    for (int i = blocks.group(); i < count; i += kThreads >> blocks.lane_bits) {
      const ListedBin<Pixel> bin = listed[i];
      if ((greater(bin.counts[0], bin.counts[1]) <= capacity) != are_listed) continue;
      JAXOPS_ROLLED
      for (int32_t channel = blocks.first_channel() + blocks.lane() * kWidth; channel < end;
           channel += kWidth * kPacks << blocks.lane_bits) {
        Own sums;
        add(sums, bin, bin.map + channel, taps + 2 * i * capacity);
        sums.store(bin.pooled + channel);
      }
    }
  };
  for_each_share(true, [&](Own& sums, const ListedBin<Pixel>& bin, const Pixel* map, const Tap<float>* own) {
    JAXOPS_ROLLED
    for (int x = 0; x < bin.counts[1]; x += kTapsAtOnce) {
      const Run run = *reinterpret_cast<const Run*>(own + capacity + x);
      JAXOPS_ROLLED
      for (int y = 0; y < bin.counts[0]; ++y) sums.add(map, problem.channels * sizeof(Pixel), own[y], run);
    }
  });
  // These wait, so that their registers are not the common case's.
  for_each_share(false, [&](Own& sums, const ListedBin<Pixel>& bin, const Pixel* map, const Tap<float>*) {
    add_unlisted(problem, blocks.index.split(problem, bin.index), map, sums);
  });
}

// Enough taps for a bin of any box within its map, unless they would crowd out the cache.
int32_t tap_capacity(const RoiProblem& problem) {
  int32_t most = 2 * problem.sampling_ratio;
  for (int i = 0; i < problem.level_count && !problem.sampling_ratio; ++i) {
    const RoiLevel& level = problem.levels[i];
    most = std::max({most, level.height / problem.rows + 3, level.width / problem.columns + 3});
  }
  return round_up(lesser(most, 120), kTapsAtOnce);
}

// Reads from the shared cache set the pace. Sorting saves half of them where boxes pile up and are so large that their
// own bins share no cells, which a pyramid's are not.
bool is_worth_ordering(const RoiProblem& problem) {
  const int64_t bins = problem.bins_per_item(), cells = problem.levels[0].cells();
  return problem.level_count == 1 && cells >= 256 * int64_t{problem.bins_per_box()} && 2 * bins >= cells &&
         bins * problem.channels * size_of(problem.type) >= 32 << 20 && problem.items <= multiprocessors();
}

template <class Pixel, int kWidth, int kPacks>
void launch(const RoiProblem& problem, Scratch scratch, cudaStream_t stream) {
  constexpr int kEach = kWidth * kPacks;
  const auto order =
      scratch.data && is_worth_ordering(problem) ? order_bins(problem, scratch, stream) : TeamArray<int32_t>{};
  const int lanes = lanes_for(problem.channels, kEach, kMaxLanes), capacity = tap_capacity(problem);
  const int bytes_per_bin = sizeof(ListedBin<Pixel>) + 2 * capacity * sizeof(Tap<float>);
  // Several bins for each thread keep more threads busy listing, but long bins are too unequal for that.
  const int turns = kPacks == 1 || capacity > 16 ? 1 : order.first ? 4 : 2;
  const int bins = lesser(kThreads / lanes * turns, kSharedBytes / bytes_per_bin);
  const BinBlocks blocks(problem, lanes, bins, greater(lanes * kEach, 64));
  listed_kernel<Pixel, kWidth, kPacks>
      <<<blocks.grid(problem), kThreads, bins * bytes_per_bin, stream>>>(problem, blocks, capacity, order);
  check(cudaGetLastError());
}

}  // namespace

bool suits_lists(const RoiProblem& problem) {
  return !problem.channels_first && problem.type != StoredType::kFloat64 &&
         (problem.channels >= kMaxLanes || problem.channels * size_of(problem.type) == kPackBytes);
}

void pool_from_lists(const RoiProblem& problem, Scratch scratch, cudaStream_t stream) {
  visit_float<float>(problem.type, [&]<class Pixel>(Pixel) {
    constexpr int kWidth = kPackBytes / sizeof(Pixel);
    if (problem.channels % kWidth) return launch<Pixel, 1, 1>(problem, scratch, stream);
    if (problem.channels % (4 * kMaxLanes * kWidth)) return launch<Pixel, kWidth, 1>(problem, scratch, stream);
    launch<Pixel, kWidth, 4>(problem, scratch, stream);
  });
}

}  // namespace jaxops::cuda
