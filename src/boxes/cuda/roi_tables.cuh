// Which bins add to a tile of a feature map, and with what weights.
#pragma once

#include "boxes/roi_sampling.h"
#include "cuda/team.cuh"

namespace jaxops::cuda {

inline constexpr int kTileRows = 4, kTileColumns = 8;
inline constexpr int kPatchSide = 2, kPatchesAcross = kTileColumns / kPatchSide;

struct Tile {
  int level;
  int32_t y, x;
};

// A quick test of whether a box adds to a tile. It may say yes in vain, but not to a box of another level.
struct Reach {
  Box<float> cells;
  float scale, least_area, next_area;  // NaN where there is no such bound.

  __device__ Reach(const RoiProblem& problem, Tile tile)
      : cells{tile.x - 2.f, tile.y - 2.f, tile.x + (kTileColumns + 1.f), tile.y + (kTileRows + 1.f)},
        scale(problem.levels[tile.level].scale.narrow),
        least_area(tile.level > 0 ? problem.levels[tile.level].least_area.narrow : NAN),
        next_area(tile.level + 1 < problem.level_count ? problem.levels[tile.level + 1].least_area.narrow : NAN) {}

  __device__ bool includes(Box<float> box) const {
    auto meets = [&](float low, float high, float first, float last) {
      const float rounding = (fabsf(low) * 0x1p-20f + fabsf(high) * 0x1p-20f);
      return ((high + rounding) * scale >= first) & ((low - rounding) * scale <= last);
    };
    return !(area(box) < least_area) & !(area(box) >= next_area) & meets(box.y1, box.y2, cells.y1, cells.y2) &
           meets(box.x1, box.x2, cells.x1, cells.x2);
  }
};

// A square of a box's bins, so that the tables have one size for any output.
struct Panel {
  static constexpr int kSide = 8, kThreads = 2 * kSide;

  int32_t box, row, column;  // Of its first bin.
};

// How up to 32 panels reach each patch of a tile. Axis 0 is y.
struct Tables {
  Pack<float, kPatchSide> weights[kWarpSize][2][kPatchesAcross][Panel::kSide];
  uint8_t bins[2][kPatchesAcross][kWarpSize];  // A bit for each that has a weight. They are neighbours.
  int32_t first_bins[kWarpSize];               // Within the item.

  // A thread for each bin of each axis. Whole warps must call it.
  __device__ void fill(const RoiProblem& problem, Tile tile, const Box<float>* boxes, Panel panel, int entry,
                       bool exists) {
    const int is_x = lane() / Panel::kSide % 2, bin = lane() % Panel::kSide;
    const int32_t own_bin = (is_x ? panel.column : panel.row) + bin, first_cell = is_x ? tile.x : tile.y;
    uint32_t patches = 0;
    if (exists && own_bin < (is_x ? problem.columns : problem.rows)) {
      for (int i = 0; i < kPatchesAcross; ++i) weights[entry][is_x][i][bin] = {};
      const auto axis = RoiAxis<float>::of(problem, problem.levels[tile.level], boxes[panel.box], is_x);
      for (Taps<float> taps(axis, own_bin, first_cell); !taps.done();) {
        const Tap<float> tap = taps.next();
        const int32_t cell = tap.cell - first_cell;
        if (cell >= (is_x ? kTileColumns : kTileRows)) break;
        if (cell < 0) continue;
        weights[entry][is_x][cell / kPatchSide][bin][cell % kPatchSide] = tap.weight;
        patches |= 1 << cell / kPatchSide;
      }
    }
    for (int i = 0; i < kPatchesAcross; ++i) {
      const uint32_t reaching = __ballot_sync(kAllLanes, patches >> i & 1);
      if (bin == 0) bins[is_x][i][entry] = reaching >> lane();
    }
    if (bin == 0 && !is_x) first_bins[entry] = (panel.box * problem.rows + panel.row) * problem.columns + panel.column;
  }
};

// A bin that adds to a patch.
struct Term {
  Pack<float, kPatchSide * kPatchSide> weights;
  int32_t bin;
};

// The terms of one patch, numbered through the tables' panels. Each lane of a warp counts those of one panel.
class Terms {
 public:
  __device__ Terms(const Tables& tables, int entries, int patch)
      : tables_(tables), down_(patch / kPatchesAcross), across_(patch % kPatchesAcross) {
    const uint32_t rows = lane() < entries ? tables.bins[0][down_][lane()] : 0;
    const uint32_t columns = lane() < entries ? tables.bins[1][across_][lane()] : 0;
    const int own = __popc(rows) * __popc(columns);
    end_ = cg::inclusive_scan(this_warp(), own);
    summary_ = (end_ - own) << 16 | rows << 8 | columns;
    count_ = __shfl_sync(kAllLanes, end_, kWarpSize - 1);
  }

  __device__ int count() const { return count_; }

  // Whole warps must call it. Past the count, it repeats the last bin without weights.
  __device__ Term at(int index, int32_t bins_per_row) const {
    const int term = lesser(index, count_ - 1);
    int panel = 0;
    for (int step = kWarpSize / 2; step; step /= 2) {
      panel += __shfl_sync(kAllLanes, end_, panel + step - 1) <= term ? step : 0;
    }
    const uint32_t summary = __shfl_sync(kAllLanes, summary_, panel);
    const int within = term - (summary >> 16), width = __popc(summary & 0xff);
    const int above = __fdividef(within + 0.5f, width);
    const int row = __ffs(summary >> 8) - 1 + above, column = __ffs(summary) - 1 + within - above * width;
    const auto y = index < count_ ? tables_.weights[panel][0][down_][row] : Pack<float, kPatchSide>{};
    const auto x = tables_.weights[panel][1][across_][column];
    return {{y[0] * x[0], y[0] * x[1], y[1] * x[0], y[1] * x[1]},
            tables_.first_bins[panel] + row * bins_per_row + column};
  }

 private:
  const Tables& tables_;
  int down_, across_, end_, count_;
  uint32_t summary_;  // The panel's first term, and then the bits of its rows and of its columns.
};

}  // namespace jaxops::cuda
