// Maxima, averages and the averages' adjoint, one axis at a time within each tile.
#include "pooling/cpu/across.h"
#include "pooling/cpu/kernels.h"
#include "pooling/cpu/staging.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

constexpr int64_t kBatchValues = 1024;  // Short rows are taken together, up to about this size.

enum class InLanes { kChannels, kTaps, kResults };

InLanes choose_lanes(const PoolProblem& problem) {
  const Axis& axis = problem.axes[2];
  if (problem.channels * greater(4, size_of(problem.source_type)) >= kVectorBytes) return InLanes::kChannels;
  const bool is_mostly_padding = (axis.taps - 1) * axis.dilation / 2 > axis.cells + 8;
  return axis.pace(1) >= 16 || is_mostly_padding ? InLanes::kTaps : InLanes::kResults;
}

// The first pass, behind an interface so that the later ones are compiled once for all pixel types.
template <class Real>
struct FirstPass {
  virtual ~FirstPass() = default;
  virtual int64_t start(const Tile& tile) = 0;                // Returns the pitch of the rows that it writes.
  virtual void fold_up_to(int64_t end, Coded<Real> rows) = 0;  // And perhaps a few more of the tile's rows.
};

template <class Pixel, class Across>
class FirstPassOf : public FirstPass<RealOf<Pixel>> {
 public:
  explicit FirstPassOf(const PoolProblem& problem) : problem_(problem), across_(problem) {}

  int64_t start(const Tile& tile) override {
    sources_.clear();
    const int64_t row_pitch = problem_.axes[2].sources(is_adjoint(problem_.task)) * problem_.channels;
    for (int64_t plane = tile.planes.begin; plane < tile.planes.end; ++plane) {
      for (int32_t z = tile.sources[0].begin; z < tile.sources[0].end; ++z) {
        const int64_t top = row_offset(problem_, tile, false, plane, z, tile.sources[1].begin);
        for (int32_t y = 0; y < tile.sources[1].size(); ++y) {
          sources_.push_back(static_cast<const Pixel*>(problem_.source) + top + y * row_pitch);
        }
      }
    }
    folded_ = 0;
    pitch_ = across_.start(tile);
    at_once_ = ceil_div(kBatchValues, greater(pitch_, tile.sources[2].size() * tile.channels.size()));
    return pitch_;
  }

  void fold_up_to(int64_t end, Coded<RealOf<Pixel>> rows) override {
    while (folded_ < end) {
      const int64_t count = lesser(at_once_, std::ssize(sources_) - folded_);
      across_(std::span(sources_).subspan(folded_, count), rows + folded_ * pitch_);
      folded_ += count;
    }
  }

 private:
  const PoolProblem& problem_;
  Across across_;
  std::vector<const Pixel*> sources_;  // The tile's rows.
  int64_t pitch_, at_once_, folded_;
};

template <Task kTask, class Pixel>
std::unique_ptr<FirstPass<RealOf<Pixel>>> first_pass(const PoolProblem& problem) {
  switch (choose_lanes(problem)) {
    case InLanes::kChannels:
      return std::make_unique<FirstPassOf<Pixel, ChannelsInLanes<kTask, Pixel>>>(problem);
    case InLanes::kTaps:
      return std::make_unique<FirstPassOf<Pixel, TapsInLanes<kTask, Pixel>>>(problem);
    default:
      return std::make_unique<FirstPassOf<Pixel, ResultsInLanes<kTask, Pixel>>>(problem);
  }
}

template <Task kTask, class Real>
class Folder {
 public:
  Folder(const PoolProblem& problem, std::unique_ptr<FirstPass<Real>> across)
      : problem_(problem), across_(std::move(across)) {}

  // Rows are folded as late as possible, so that they are still in the nearest cache, and reading overlaps writing.
  [[gnu::noinline]] void operator()(const Tile& tile) {
    pitch_ = across_->start(tile);
    through_.fill(problem_, tile, 0);
    down_.fill(problem_, tile, 1);
    const int64_t depth = tile.sources[0].size(), height = tile.sources[1].size();
    const int32_t result_height = tile.results[1].size(), at_once = ceil_div(kBatchValues, pitch_);
    const int64_t slice = result_height * pitch_;
    const Coded<Real> rows = row_buffer_.resize(tile.planes.size() * depth * height * pitch_, kCoded);
    const Coded<Real> slices = slice_buffer_.resize(problem_.rank == 3 ? depth * slice : 0, kCoded);
    const Coded<Real> results = result_buffer_.resize(problem_.rank > 1 ? at_once * pitch_ : 0, kCoded);
    auto rows_at = [&](int64_t plane, int32_t z, int32_t y, int64_t count) {
      return ResultRows(problem_, tile, tile.planes.begin + plane, tile.results[0].begin + z, tile.results[1].begin + y, count);
    };

    for (int64_t plane = 0; problem_.rank == 1 && plane < tile.planes.size(); plane += at_once) {
      const int64_t count = lesser<int64_t>(at_once, tile.planes.size() - plane);
      across_->fold_up_to(plane + count, rows);
      finish(rows + plane * pitch_, rows_at(plane, 0, 0, count));
    }
    for (int64_t plane = 0; problem_.rank > 1 && plane < tile.planes.size(); ++plane) {
      for (int64_t z = 0; z < depth; ++z) {
        const int64_t top = (plane * depth + z) * height;
        for (int32_t y = 0; y < result_height; y += at_once) {
          const Range batch{y, lesser(y + at_once, result_height)};
          const Range hull = problem_.axes[1].hull(tile.results[1].begin + batch.end - 1, is_adjoint(kTask));
          across_->fold_up_to(top + hull.end - tile.sources[1].begin, rows);
          if (problem_.rank == 3) {
            fold_taps<Source::kRows>(down_, batch, rows + top * pitch_, pitch_, pitch_, slices + (z * slice + y * pitch_));
            continue;
          }
          const ResultRows target = rows_at(plane, 0, y, batch.size());
          fold_taps<Source::kRows>(down_, batch, rows + top * pitch_, pitch_, pitch_, results, target.prefetcher());
          finish(results, target);
        }
      }
      for (int32_t z = 0; problem_.rank == 3 && z < tile.results[0].size(); ++z) {
        for (int32_t y = 0; y < result_height; y += at_once) {
          const ResultRows target = rows_at(plane, z, y, lesser(at_once, result_height - y));
          fold_taps<Source::kRows>(through_, {z, z + 1}, slices + y * pitch_, slice, target.count() * pitch_, results,
                                   target.prefetcher());
          finish(results, target);
        }
      }
    }
  }

 private:
  static constexpr bool kCoded = has_codes(kTask);

  void finish(Coded<Real> rows, const ResultRows& target) const {
    for (int64_t i = 0, end = is_maximum(kTask) && problem_.relu ? target.count() * pitch_ : 0; i < end; i += kLanes<Real>) {
      const Vector<Real> values = load(rows.values + i);
      store(rows.values + i, values < 0 ? 0 : values);
      if constexpr (kCoded) store(rows.codes + i, values > 0 ? load(rows.codes + i) : kNoCode<CodeOf<Real>>);
    }
    target.write(rows, pitch_);
  }

  const PoolProblem& problem_;
  const std::unique_ptr<FirstPass<Real>> across_;
  TapTable<kTask, Real> down_, through_;
  Buffer<Real> row_buffer_, slice_buffer_, result_buffer_;
  int64_t pitch_;
};

}  // namespace

void fold(const PoolProblem& given, const Threads& threads) {
  using enum Tiling::Cut;
  constexpr double kCachedValues = 48 * 1024;
  const PoolProblem problem = with_planes_joined(given);
  // Staging has several copies of a row, which should all fit the nearest cache.
  const double staged_copies = choose_lanes(problem) == InLanes::kResults ? 8 : 0;
  const Tiling tiling(problem, threads, {kPlanes, kDepth, kHeight, kWidth, kChannels}, kCachedValues,
                      [&](const Tiling::Sizes& results, const Tiling::Sizes& sources) {
                        const double rows = results[kPlanes] * sources[kDepth] * sources[kHeight];
                        const double row = greater<double>(results[kWidth] * results[kChannels], kLanes<float>);
                        return (1 + has_codes(problem.task)) * rows * row +
                               staged_copies * greater(results[kWidth], sources[kWidth]) * results[kChannels];
                      });
  visit_task<Task::kMax, Task::kArgMax, Task::kAverage, Task::kSpread>(problem.task, [&]<Task kTask>(Constant<kTask>) {
    visit_pooled<kTask>(problem.source_type, [&]<class Pixel>(Pixel) {
      tiling.for_each(threads, [&] { return Folder<kTask, RealOf<Pixel>>(problem, first_pass<kTask, Pixel>(problem)); });
    });
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
