// Maxima, averages and the averages' adjoint, one axis at a time within each tile.
#include "pooling/cpu/across.h"
#include "pooling/cpu/kernels.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

template <Task kTask, class Pixel>
class Folder {
 public:
  explicit Folder(const PoolProblem& problem) : problem_(problem), across_(problem) {}

  void operator()(const Tile& tile) {
    const Axis* axes = problem_.axes;
    across_.start(tile);
    down_.fill(axes[1], tile.results[1], tile.sources[1], axes[2].taps);
    through_.fill(axes[0], tile.results[0], tile.sources[0], axes[2].taps * axes[1].taps);
    list_rows(tile);
    pitch_ = round_up<int64_t>(tile.results[2].size() * tile.channels.size(), kLanes<Real>);
    rows_ = row_buffer_.resize(sources_.size() * pitch_, kCoded);
    folded_ = 0;

    const int64_t depth = tile.sources[0].size(), height = tile.sources[1].size();
    const int32_t result_height = tile.results[1].size();
    const int64_t slice = result_height * pitch_;
    const Coded<Real> slices = slice_buffer_.resize(problem_.rank == 3 ? depth * slice : 0, kCoded);
    const Coded<Real> row = result_buffer_.resize(pitch_, kCoded);
    for (int64_t plane = 0; plane < tile.planes.size(); ++plane) {
      if (problem_.rank == 1) {
        finish(tile, plane, 0, 0, rows_up_to(plane + 1) + plane * pitch_);
        continue;
      }
      for (int64_t z = 0; z < depth; ++z) {
        const int64_t top = (plane * depth + z) * height;
        for (int32_t y = 0; y < result_height; ++y) {
          const Taps<Real>& taps = down_.taps[y];
          const Coded<Real> from = rows_up_to(taps.count ? top + taps.first + (taps.count - 1) * down_.step + 1 : 0);
          const Coded<Real> to = problem_.rank == 3 ? slices + (z * slice + y * pitch_) : row;
          fold_taps<true>(down_, {y, y + 1}, from + top * pitch_, pitch_, pitch_, to);
          if (problem_.rank == 2) finish(tile, plane, 0, y, row);
        }
      }
      for (int32_t z = 0; problem_.rank == 3 && z < tile.results[0].size(); ++z) {
        for (int32_t y = 0; y < result_height; ++y) {
          fold_taps<true>(through_, {z, z + 1}, slices + y * pitch_, slice, pitch_, row);
          finish(tile, plane, z, y, row);
        }
      }
    }
  }

 private:
  using Real = RealOf<Pixel>;
  static constexpr bool kCoded = has_codes(kTask);

  void list_rows(const Tile& tile) {
    sources_.clear();
    for (int64_t plane = tile.planes.begin; plane < tile.planes.end; ++plane) {
      for (int32_t z = tile.sources[0].begin; z < tile.sources[0].end; ++z) {
        for (int32_t y = tile.sources[1].begin; y < tile.sources[1].end; ++y) {
          sources_.push_back(static_cast<const Pixel*>(problem_.source) + row_offset(problem_, tile, false, plane, z, y));
        }
      }
    }
    if (sources_.empty()) return;
    at_once_ = across_.rows_at_once(problem_, sources_.size());
    sources_.resize(round_up<int64_t>(sources_.size(), at_once_), sources_.back());
  }

  // Rows are folded as late as possible, so that they are still in the nearest cache, and reading overlaps writing.
  Coded<Real> rows_up_to(int64_t end) {
    for (; folded_ < end; folded_ += at_once_) {
      across_(std::span(sources_).subspan(folded_, at_once_), rows_ + folded_ * pitch_, pitch_);
    }
    return rows_;
  }

  void finish(const Tile& tile, int64_t plane, int32_t z, int32_t y, Coded<Real> row) {
    for (int64_t i = 0; is_maximum(kTask) && problem_.relu && i < pitch_; i += kLanes<Real>) {
      const Vector<Real> values = load(row.values + i);
      store(row.values + i, values < 0 ? 0 : values);
      if constexpr (kCoded) store(row.codes + i, values > 0 ? load(row.codes + i) : kNoCode<CodeOf<Real>>);
    }
    const int64_t offset = row_offset(problem_, tile, true, tile.planes.begin + plane, tile.results[0].begin + z,
                                      tile.results[1].begin + y);
    write_pixels(problem_, tile, row, offset, tile.results[2].size());
  }

  const PoolProblem& problem_;
  Across<kTask, Pixel> across_;
  TapTable<kTask, Real> down_, through_;
  std::vector<const Pixel*> sources_;  // The tile's rows.
  Buffer<Real> row_buffer_, slice_buffer_, result_buffer_;
  Coded<Real> rows_;  // The first `folded_` of the tile's rows, after the pass along them.
  int64_t pitch_, at_once_, folded_;
};

}  // namespace

void fold(const PoolProblem& problem, const Threads& threads) {
  using enum Tiling::Cut;
  constexpr double kCachedValues = 48 * 1024;
  const Tiling tiling(problem, threads, {kPlanes, kDepth, kHeight, kWidth, kChannels}, kCachedValues,
                      [&](const Tiling::Sizes& results, const Tiling::Sizes& sources) {
                        const double rows = results[kPlanes] * sources[kDepth] * sources[kHeight];
                        const double transposed = problem.channels < kLanes<float> ? 2 * kLanes<float> : 0;
                        const double row = greater<double>(results[kWidth] * results[kChannels], kLanes<float>);
                        return (1 + has_codes(problem.task)) * rows * row +
                               transposed * greater(results[kWidth], sources[kWidth]) * results[kChannels];
                      });
  visit_task<Task::kMax, Task::kArgMax, Task::kAverage, Task::kSpread>(problem.task, [&]<Task kTask>(Constant<kTask>) {
    visit_pooled<kTask>(problem.source_type, [&]<class Pixel>(Pixel) {
      parallel_for(threads, tiling.count(), 1, [&](int64_t begin, int64_t end) {
        Folder<kTask, Pixel> folder(problem);
        for (int64_t i = begin; i < end; ++i) folder(tiling[i]);
      });
    });
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
