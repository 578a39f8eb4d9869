// The adjoint of RoI align without atomics. A block owns a tile of a feature map: it finds the bins that add to the
// tile, and each of its warps sums them into one patch of it, in registers and in a fixed order.
#include <cub/block/block_scan.cuh>

#include "boxes/cuda/kernels.h"
#include "boxes/cuda/roi_tables.cuh"
#include "common/ratio.h"

namespace jaxops::cuda {
namespace {

constexpr int kWarps = kTileRows / kPatchSide * kPatchesAcross, kThreads = kWarps * kWarpSize;
constexpr int kPatchCells = kPatchSide * kPatchSide;
constexpr int kWidth = 4, kPacks = 2, kPackChannels = kWidth * kWarpSize, kBlockChannels = kPacks * kPackChannels;
constexpr int kBoxesPerThread = 4, kBoxesPerSearch = kBoxesPerThread * kThreads;
constexpr int kTermsAtOnce = 2;
constexpr int kCrowd = 2 * kThreads;  // All warps share a patch with more terms, as where boxes of padding coincide.

struct Tiling {
  int32_t first_tiles[RoiProblem::kMaxLevels + 1];  // The last level goes first, as its tiles tend to have most work.
  int32_t panel_columns, panels_per_box, slices;
  Ratio row_of, box_of, tile_of;

  explicit Tiling(const RoiProblem& problem)
      : panel_columns(ceil_div(problem.columns, Panel::kSide)),
        panels_per_box(ceil_div(problem.rows, Panel::kSide) * panel_columns),
        slices(ceil_div<int64_t>(problem.channels, kBlockChannels)),
        row_of(Ratio::at_most(1, greater(panel_columns, 1))),
        box_of(Ratio::at_most(1, greater(panels_per_box, 1))),
        tile_of(Ratio::at_most(1, slices)) {
    first_tiles[problem.level_count] = 0;
    for (int i = problem.level_count; i-- > 0;) {
      const RoiLevel& level = problem.levels[i];
      first_tiles[i] = first_tiles[i + 1] + ceil_div(level.height, kTileRows) * ceil_div(level.width, kTileColumns);
    }
  }

  int64_t blocks() const { return int64_t{first_tiles[0]} * slices; }

  __device__ int32_t first_channel() const { return (blockIdx.x - tile_of(blockIdx.x) * slices) * kBlockChannels; }

  __device__ Tile tile(const RoiProblem& problem) const {
    int level = 0;
    while (tile_of(blockIdx.x) < first_tiles[level + 1]) ++level;
    const uint32_t place = tile_of(blockIdx.x) - first_tiles[level + 1];
    const uint32_t across = ceil_div<uint32_t>(problem.levels[level].width, kTileColumns);
    return {level, static_cast<int32_t>(place / across * kTileRows),
            static_cast<int32_t>(place % across * kTileColumns)};
  }

  // Its box is counted as the panels are.
  __device__ Panel panel(int32_t index) const {
    const int32_t box = box_of(index), within = index - box * panels_per_box, row = row_of(within);
    return {box, row * Panel::kSide, (within - row * panel_columns) * Panel::kSide};
  }
};

// A lane's channels of an item's bins.
template <class Pixel>
struct Bins {
  const Pixel* first;
  uint32_t bytes;  // From one to the next.
  int32_t per_row;
  int32_t channels;  // From the block's first on.

  __device__ bool has(int pack) const { return pack * kPackChannels + lane() * kWidth < channels; }

  // The lanes take a cache line each.
  __device__ void prefetch(const Term* list, int count) const {
    constexpr int kPerLine = 128 / sizeof(Pixel), kLines = kBlockChannels / kPerLine;
    const int channel = lane() % kLines * kPerLine;
    for (int i = lane() / kLines; i < count && channel < channels; i += kWarpSize / kLines) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(offset_by(first - lane() * kWidth + channel, list[i].bin, bytes)));
    }
  }
};

// A lane's channels of a patch.
struct Sums {
  static constexpr int kCount = kPatchCells * kPacks * kWidth;

  Pack<float, kWidth> cells[kPatchCells][kPacks];

  template <class Visit>
  __device__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) visit(cells[i / (kPacks * kWidth)][i / kWidth % kPacks][i % kWidth], i);
  }

  // Adds 32 terms from `first` on, which it lists in the warp's `list`.
  template <class Pixel>
  __device__ void add(const Terms& terms, int first, Term* list, const Bins<Pixel>& bins) {
    using Pixels = Pack<Pixel, kWidth>;
    __syncwarp();
    list[lane()] = terms.at(first + lane(), bins.per_row);
    __syncwarp();
    const int count = lesser(terms.count() - first, kWarpSize);
    if (terms.count() > 2 * kTermsAtOnce) bins.prefetch(list, count);
    if (!bins.has(0)) return;
    JAXOPS_ROLLED
    for (int done = 0; done < count; done += kTermsAtOnce) {
      Pixels loaded[kTermsAtOnce][kPacks];
#pragma unroll
      for (int i = 0; i < kTermsAtOnce; ++i) {
        const Pixel* bin = offset_by(bins.first, list[done + i].bin, bins.bytes);
        for (int p = 0; p < kPacks; ++p) {
          loaded[i][p] = p == 0 || bins.has(p) ? Pixels::load(bin + p * kPackChannels) : Pixels{};
        }
      }
#pragma unroll
      for (int i = 0; i < kTermsAtOnce; ++i) {
        const auto weights = list[done + i].weights;
#pragma unroll
        for (int cell = 0; cell < kPatchCells; ++cell) {
          if (weights[cell] == 0) continue;  // Keeps a NaN where it belongs.
          for (int p = 0; p < kPacks; ++p) {
            for (int c = 0; c < kWidth; ++c) cells[cell][p][c] += weights[cell] * to_real<float>(loaded[i][p][c]);
          }
        }
      }
    }
  }

  template <class Pixel>
  __device__ void store(const RoiProblem& problem, Tile tile, Pixel* map, const Bins<Pixel>& bins) const {
    const RoiLevel& level = problem.levels[tile.level];
#pragma unroll
    for (int cell = 0; cell < kPatchCells; ++cell) {
      const int32_t y = tile.y + warp() / kPatchesAcross * kPatchSide + cell / kPatchSide;
      const int32_t x = tile.x + warp() % kPatchesAcross * kPatchSide + cell % kPatchSide;
      if (y >= level.height || x >= level.width) continue;
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        if (bins.has(p)) {
          from_reals<Pixel>(cells[cell][p]).store(offset_by(map, y * level.width + x, bins.bytes) + p * kPackChannels);
        }
      }
    }
  }
};

// Adds the terms of the tables' panels. Each warp first does its own patch, and then helps with the crowded ones.
template <class Pixel>
__device__ void add_panels(const Tables& tables, int entries, const Bins<Pixel>& bins, Sums& sums) {
  __shared__ Term lists[kWarps][kWarpSize];
  __shared__ float totals[Sums::kCount][kWarpSize];
  __shared__ bool is_crowded[kWarps];
  volatile float own[Sums::kCount];  // In memory, as there are no registers for two patches.

  uint32_t crowded = 0;
  for (int patch = warp(), step = kWarpSize;; patch = __ffs(crowded) - 1, crowded &= crowded - 1, step = kThreads) {
    const bool helps = step == kThreads;
    const Terms terms(tables, entries, patch);
    const bool waits = !helps && terms.count() > kCrowd;
    if (helps) sums.for_each([&](float& sum, int i) { own[i] = sum, sum = 0; });
    for (int term = helps ? warp() * kWarpSize : 0; term < terms.count() && !waits; term += step) {
      sums.add(terms, term, lists[warp()], bins);
    }

    if (helps) {
      JAXOPS_ROLLED
      for (int turn = 0; turn < kWarps; ++turn) {
        __syncthreads();
        if (turn == warp()) {
          sums.for_each([&](float sum, int i) { totals[i][lane()] = turn ? totals[i][lane()] + sum : sum; });
        }
      }
      __syncthreads();
      sums.for_each([&](float& sum, int i) { sum = own[i] + (patch == warp() ? totals[i][lane()] : 0); });
    } else {
      if (lane() == 0) is_crowded[warp()] = waits;
      if (__syncthreads_or(waits)) crowded = __ballot_sync(kAllLanes, lane() < kWarps && is_crowded[lane()]);
    }
    if (!crowded) return;
  }
}

// Lists the boxes that may add to the tile, and returns their count.
__device__ int search(const Reach& reach, const Box<float>* boxes, int32_t count, uint16_t* found) {
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  uint32_t hits = 0;
#pragma unroll
  for (int i = 0; i < kBoxesPerThread; ++i) {
    const int32_t box = i * kThreads + threadIdx.x;
    hits |= ((box < count) & reach.includes(boxes[lesser(box, count - 1)])) << i;
  }
  int slot, total;
  Scan(storage).ExclusiveSum(__popc(hits), slot, total);
  for (; hits; hits &= hits - 1) found[slot++] = (__ffs(hits) - 1) * kThreads + threadIdx.x;
  __syncthreads();
  return total;
}

template <class Pixel>
__global__ void __launch_bounds__(kThreads, 3)
    tile_kernel(const __grid_constant__ RoiProblem problem, const __grid_constant__ Tiling tiling) {
  __shared__ uint16_t found[kBoxesPerSearch];
  __shared__ Tables tables;
  if (batch_item() >= problem.items) return;
  const Tile tile = tiling.tile(problem);
  const int32_t channel = tiling.first_channel() + lane() * kWidth;
  const Bins<Pixel> bins{problem.bins<Pixel>(batch_item(), 0) + channel,
                         static_cast<uint32_t>(problem.channels * sizeof(Pixel)), problem.columns,
                         static_cast<int32_t>(problem.channels - tiling.first_channel())};
  const Box<float>* boxes = problem.boxes_of<float>(batch_item());

  Sums sums{};
  for (uint32_t first = 0; first < problem.boxes_per_item; first += kBoxesPerSearch) {
    const uint32_t panels =
        search(Reach(problem, tile), boxes + first, problem.boxes_per_item - first, found) * tiling.panels_per_box;
    for (uint32_t done = 0; done < panels; done += kWarpSize) {
      const int entries = lesser<uint32_t>(panels - done, kWarpSize);
      JAXOPS_ROLLED
      for (int entry = threadIdx.x / Panel::kThreads; (entry & ~1) < entries; entry += kThreads / Panel::kThreads) {
        Panel panel = tiling.panel(done + lesser(entry, entries - 1));
        panel.box = first + found[panel.box];
        tables.fill(problem, tile, boxes, panel, entry, entry < entries);
      }
      __syncthreads();
      add_panels(tables, entries, bins, sums);
    }
  }
  sums.store(problem, tile, problem.features<Pixel>(tile.level, batch_item()) + channel, bins);
}

}  // namespace

bool suits_tiles(const RoiProblem& problem) {
  if (problem.channels_first || problem.channels % kWidth || problem.type == StoredType::kFloat64) return false;
  if (size_of(problem.type) < 4) return true;  // Atomics would round each addition.
  // Atomics win where a warp's lanes would idle, where a few blocks would do all the work, and where every tile would
  // search far more boxes than add to it.
  const int64_t blocks = Tiling(problem).blocks(), bins = problem.bins_per_item();
  return problem.channels >= kPackChannels && blocks * problem.items >= multiprocessors() &&
         blocks * problem.boxes_per_item <= 200 * (blocks * 16 + bins);
}

void gather_tiles(const RoiProblem& problem, cudaStream_t stream) {
  const Tiling tiling(problem);
  if (tiling.blocks() == 0) return;
  visit_float<float>(problem.type, [&]<class Pixel>(Pixel) {
    tile_kernel<Pixel><<<batch_grid(tiling.blocks(), problem.items), kThreads, 0, stream>>>(problem, tiling);
  });
  check(cudaGetLastError());
}

}  // namespace jaxops::cuda
