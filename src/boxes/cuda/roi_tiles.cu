// The adjoint of RoI align without atomics. A block owns a tile of a feature map: it finds the bins that reach the tile,
// and each of its warps sums them into a patch of the tile, in registers and in the order of the boxes.
#include <cub/block/block_scan.cuh>

#include "boxes/cuda/kernels.h"
#include "boxes/cuda/knob.h"
#include "boxes/roi_sampling.h"
#include "common/ratio.h"
#include "common/visit.h"
#include "cuda/team.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kPatchSide = 2, kPatchCells = kPatchSide * kPatchSide;
constexpr int kTileSide = 8, kPatchesPerSide = kTileSide / kPatchSide;
constexpr int kWidth = 4, kPackChannels = kWidth * kWarpSize;
constexpr int kPanelSide = 8;  // A panel is a square of a box's bins. Tables for them have one size for any output.
constexpr int kThreadsPerPanel = 2 * kPanelSide, kBoxesPerSearch = 1024;

struct Tiling {
  int32_t first_tiles[RoiProblem::kMaxLevels + 1];
  int32_t panel_columns, panels_per_box, slices;
  Ratio row_of, box_of, tile_of;

  Tiling(const RoiProblem& problem, int tile_rows, int block_channels)
      : panel_columns(ceil_div(problem.columns, kPanelSide)),
        panels_per_box(ceil_div(problem.rows, kPanelSide) * panel_columns),
        slices(ceil_div<int64_t>(problem.channels, block_channels)),
        row_of(Ratio::at_most(1, greater(panel_columns, 1))),
        box_of(Ratio::at_most(1, greater(panels_per_box, 1))),
        tile_of(Ratio::at_most(1, slices)) {
    // The last level goes first, as its tiles tend to have the most work.
    first_tiles[problem.level_count] = 0;
    for (int i = problem.level_count; i-- > 0;) {
      const RoiLevel& level = problem.levels[i];
      first_tiles[i] = first_tiles[i + 1] + int64_t{ceil_div(level.height, tile_rows)} * ceil_div(level.width, kTileSide);
    }
  }

  int64_t blocks() const { return int64_t{first_tiles[0]} * slices; }
};

struct Tile {
  int level;
  int32_t y, x, rows;
};

// A quick test of whether a box adds to a tile. It may say yes in vain, but not to a box of another level.
struct Reach {
  Box<float> cells;
  float scale, least_area, next_area;

  __device__ Reach(const RoiProblem& problem, Tile tile)
      : cells{tile.x - 2.f, tile.y - 2.f, tile.x + (kTileSide + 1.f), tile.y + (tile.rows + 1.f)},
        scale(problem.levels[tile.level].scale.narrow),
        least_area(tile.level ? problem.levels[tile.level].least_area.narrow : -kInfinity<float>),
        next_area(tile.level + 1 < problem.level_count ? problem.levels[tile.level + 1].least_area.narrow : NAN) {}

  __device__ bool includes(Box<float> box) const {
    auto meets = [&](float low, float high, float first, float last) {
      const float rounding = (fabsf(low) + fabsf(high)) * 0x1p-20f;
      return ((high + rounding) * scale >= first) & ((low - rounding) * scale <= last);
    };
    const float area = plain_area(box);
    return !(area >= next_area) & (least_area < 0 | area >= least_area) & meets(box.y1, box.y2, cells.y1, cells.y2) &
           meets(box.x1, box.x2, cells.x1, cells.x2);
  }
};

// How some panels reach the tile. Axis 0 is y.
template <int kPanels>
struct Tables {
  Pack<float, kPatchSide> weights[kPanels][2][kPatchesPerSide][kPanelSide];
  uint8_t bins[2][kPatchesPerSide][kPanels];  // A bit for each that has a weight in the patch. They are neighbours.
  int32_t first_bins[kPanels];                // Within the item.

  // A thread for each bin of each axis. Whole warps must call it.
  __device__ void fill(const RoiProblem& problem, Tile tile, const Box<float>* boxes, int entry, int32_t box, int32_t row, int32_t column, bool is_listed) {
    const int is_x = lane() / kPanelSide % 2, bin = lane() % kPanelSide;
    const int32_t own_bin = (is_x ? column : row) + bin, first_cell = is_x ? tile.x : tile.y;
    uint32_t patches = 0;
    if (is_listed && own_bin < (is_x ? problem.columns : problem.rows)) {
      for (int i = 0; i < kPatchesPerSide; ++i) weights[entry][is_x][i][bin] = {};
      const RoiAxis<float> axis = RoiAxis<float>::of(problem, problem.levels[tile.level], boxes[box], is_x);
      for (Taps<float> taps(axis, own_bin, first_cell); !taps.done();) {
        const Tap<float> tap = taps.next();
        const int32_t cell = tap.cell - first_cell;
        if (cell >= kTileSide) break;
        if (cell < 0) continue;
        weights[entry][is_x][cell / kPatchSide][bin][cell % kPatchSide] = tap.weight;
        patches |= 1 << cell / kPatchSide;
      }
    }
    for (int i = 0; i < kPatchesPerSide; ++i) {
      const uint32_t reaching = __ballot_sync(kAllLanes, patches >> i & 1);
      if (bin == 0) bins[is_x][i][entry] = reaching >> lane();
    }
    if (bin == 0 && !is_x) first_bins[entry] = (box * problem.rows + row) * problem.columns + column;
  }
};

// Up to 32 bins that add to a patch.
struct Terms {
  Pack<float, kPatchCells> weights[kWarpSize];
  int32_t bins[kWarpSize];
};

template <class Pixel, int kPacks, int kLoads>
struct Patch {
  using Pixels = Pack<Pixel, kWidth>;

  int down, across;  // Its place in the tile.
  int packs;         // That this lane has.
  Pack<float, kWidth> sums[kPatchCells][kPacks] = {};

  // Each lane counts the bins of one panel, and then finds one of all those.
  template <class Tables>
  __device__ void add(const RoiProblem& problem, const Tables& tables, int first, int entries, Terms& terms, const Pixel* pooled) {
    const int own = first + lane();
    const uint32_t rows = own < entries ? tables.bins[0][down][own] : 0, columns = own < entries ? tables.bins[1][across][own] : 0;
    const int count = __popc(rows) * __popc(columns), end = cg::inclusive_scan(this_warp(), count);
    const int total = shuffle(end, kWarpSize - 1);
    const uint32_t summary = (end - count) << 16 | rows << 8 | columns;

    for (int done = 0; done < total; done += kWarpSize) {
      const int term = lesser(done + lane(), total - 1);
      int panel = 0;
      for (int step = kWarpSize / 2; step; step /= 2) panel += __shfl_sync(kAllLanes, end, panel + step - 1) <= term ? step : 0;
      const uint32_t found = __shfl_sync(kAllLanes, summary, panel);
      const int within = term - (found >> 16), width = __popc(found & 0xff);
      const int above = __fdividef(within + 0.5f, width);
      const int row = __ffs(found >> 8) - 1 + above, column = __ffs(found) - 1 + within - above * width;
      const auto y = tables.weights[first + panel][0][down][row], x = tables.weights[first + panel][1][across][column];
      __syncwarp();
      terms.weights[lane()] = {y[0] * x[0], y[0] * x[1], y[1] * x[0], y[1] * x[1]};
      if (done + lane() >= total) terms.weights[lane()] = {};
      terms.bins[lane()] = tables.first_bins[first + panel] + row * problem.columns + column;
      __syncwarp();
      if (packs > 0) add(terms, lesser(total - done, kWarpSize), pooled, problem.channels);
    }
  }

  // Zero weights are skipped, which keeps a NaN where it belongs.
  __device__ void add(const Terms& terms, int count, const Pixel* pooled, uint32_t channels) {
    JAXOPS_ROLLED
    for (int first = 0; first < count; first += kLoads) {
      Pixels loaded[kLoads][kPacks];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const Pixel* bin = offset_by(pooled, terms.bins[first + i], channels * sizeof(Pixel));
        for (int p = 0; p < kPacks; ++p) loaded[i][p] = p == 0 || p < packs ? Pixels::load(bin + p * kPackChannels) : Pixels{};
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const auto weights = terms.weights[first + i];
#pragma unroll
        for (int cell = 0; cell < kPatchCells; ++cell) {
          if (weights[cell] == 0) continue;
          for (int p = 0; p < kPacks; ++p) {
            for (int c = 0; c < kWidth; ++c) sums[cell][p][c] += weights[cell] * to_real<float>(loaded[i][p][c]);
          }
        }
      }
    }
  }

  __device__ void store(const RoiProblem& problem, Tile tile, Pixel* map) const {
    const RoiLevel& level = problem.levels[tile.level];
#pragma unroll
    for (int cell = 0; cell < kPatchCells; ++cell) {
      const int32_t y = tile.y + down * kPatchSide + cell / kPatchSide, x = tile.x + across * kPatchSide + cell % kPatchSide;
      if (y >= level.height || x >= level.width) continue;
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        if (p < packs) from_reals<Pixel>(sums[cell][p]).store(offset_by(map, y * level.width + x, problem.channels * sizeof(Pixel)) + p * kPackChannels);
      }
    }
  }
};

template <class Pixel, int kTileRows, int kPacks, int kLoads, int kRegisters>
__global__ void __maxnreg__(kRegisters)
    tile_kernel(const __grid_constant__ RoiProblem problem, const __grid_constant__ Tiling tiling) {
  constexpr int kWarps = kTileRows / kPatchSide * kPatchesPerSide, kThreads = kWarps * kWarpSize;
  constexpr int kPanelsPerRound = kTileRows == 8 ? 64 : 32, kBoxesPerThread = kBoxesPerSearch / kThreads;
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage scan;
  __shared__ uint16_t found[kBoxesPerSearch];
  __shared__ Tables<kPanelsPerRound> tables;
  __shared__ Terms terms[kWarps];
  if (batch_item() >= problem.items) return;

  const int32_t index = tiling.tile_of(blockIdx.x);
  const int32_t channel = (blockIdx.x - index * tiling.slices) * kPacks * kPackChannels + lane() * kWidth;
  int level = 0;
  while (index < tiling.first_tiles[level + 1]) ++level;
  const uint32_t place = index - tiling.first_tiles[level + 1], across = ceil_div<uint32_t>(problem.levels[level].width, kTileSide);
  const Tile tile{level, static_cast<int32_t>(place / across * kTileRows), static_cast<int32_t>(place % across * kTileSide), kTileRows};
  const Box<float>* boxes = problem.boxes_of<float>(batch_item());
  const Pixel* pooled = problem.bins<Pixel>(batch_item(), 0) + channel;
  Patch<Pixel, kPacks, kLoads> patch{warp() / kPatchesPerSide, warp() % kPatchesPerSide, ceil_div<int32_t>(problem.channels - channel, kPackChannels)};

  for (uint32_t first = 0; first < problem.boxes_per_item; first += kBoxesPerSearch) {
    const Reach reach(problem, tile);
    const int32_t left = problem.boxes_per_item - first;
    uint32_t hits = 0;
#pragma unroll
    for (int i = 0; i < kBoxesPerThread; ++i) {
      const int32_t box = i * kThreads + threadIdx.x;
      hits |= ((box < left) & reach.includes((boxes + first)[lesser(box, left - 1)])) << i;
    }
    int slot, found_count;
    Scan(scan).ExclusiveSum(__popc(hits), slot, found_count);
    for (; hits; hits &= hits - 1) found[slot++] = (__ffs(hits) - 1) * kThreads + threadIdx.x;
    __syncthreads();

    for (uint32_t done = 0, count = found_count * tiling.panels_per_box; done < count; done += kPanelsPerRound) {
      const int entries = lesser<uint32_t>(count - done, kPanelsPerRound);
      JAXOPS_ROLLED
      for (int entry = threadIdx.x / kThreadsPerPanel; (entry & ~1) < entries; entry += kThreads / kThreadsPerPanel) {
        const int32_t panel = done + lesser(entry, entries - 1), box = tiling.box_of(panel);
        const int32_t within = panel - box * tiling.panels_per_box, row = tiling.row_of(within), column = within - row * tiling.panel_columns;
        tables.fill(problem, tile, boxes, entry, first + found[box], row * kPanelSide, column * kPanelSide, entry < entries);
      }
      __syncthreads();
      JAXOPS_ROLLED
      for (int entry = 0; entry < entries; entry += kWarpSize) patch.add(problem, tables, entry, entries, terms[warp()], pooled);
      __syncthreads();
    }
  }
  patch.store(problem, tile, problem.features<Pixel>(level, batch_item()) + channel);
}

template <class Pixel, int kTileRows, int kPacks, int kLoads, int kRegisters>
void launch(const RoiProblem& problem, cudaStream_t stream) {
  const Tiling tiling(problem, kTileRows, kPacks * kPackChannels);
  if (tiling.blocks() == 0) return;
  tile_kernel<Pixel, kTileRows, kPacks, kLoads, kRegisters><<<batch_grid(tiling.blocks(), problem.items), kTileRows * 64, 0, stream>>>(problem, tiling);
}

}  // namespace

bool suits_tiles(const RoiProblem& problem) {
  if (problem.channels_first || problem.channels % kWidth || problem.type == PixelType::kFloat64) return false;
  return size_of(problem.type) < 4 || knob("TILES", problem.channels >= 32);
}

void gather_tiles(const RoiProblem& problem, cudaStream_t stream) {
  visit_float<float>(problem.type, [&]<class Pixel>(Pixel) {
    switch (knob("V", 0)) {
      case 0: return launch<Pixel, 8, 1, 4, 64>(problem, stream);
      case 1: return launch<Pixel, 8, 2, 4, 128>(problem, stream);
      case 2: return launch<Pixel, 4, 1, 4, 64>(problem, stream);
      case 3: return launch<Pixel, 4, 2, 2, 80>(problem, stream);
      case 4: return launch<Pixel, 4, 2, 4, 128>(problem, stream);
      case 5: return launch<Pixel, 4, 1, 8, 80>(problem, stream);
      case 6: return launch<Pixel, 8, 2, 8, 128>(problem, stream);
    }
  });
  check(cudaGetLastError());
}

}  // namespace jaxops::cuda
