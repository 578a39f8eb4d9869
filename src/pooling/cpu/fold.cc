// Maxima, averages and the averages' adjoint, one axis at a time within each tile.
#include "pooling/cpu/down_first.h"
#include "pooling/cpu/kernels.h"
#include "pooling/cpu/taps_in_lanes.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

constexpr double kCachedValues = 128 * 1024;
constexpr int64_t kBatchValues = 2048;  // Short rows are taken together, up to about this size.

enum class InLanes { kChannels, kTaps, kResults };

InLanes choose_lanes(const PoolProblem& problem) {
  const Axis& axis = problem.axes[2];
  if (problem.channels * greater(4, size_of(problem.source_type)) >= kVectorBytes) return InLanes::kChannels;
  const bool is_mostly_padding = (axis.taps - 1) * axis.dilation / 2 > axis.cells + 8;
  // A strided adjoint would stage a copy of the row for each window that holds a cell.
  const bool has_many_copies = is_adjoint(problem.task) && axis.pace(1) > 1 && axis.most_sources(true) > 8;
  return axis.pace(1) >= 16 || is_mostly_padding || has_many_copies ? InLanes::kTaps : InLanes::kResults;
}

bool suits_down_first(const PoolProblem& problem) {
  constexpr int64_t kLongestRow = 32 * 1024;
  const int64_t taps = problem.axes[1].taps, stride = problem.axes[1].pace(1);
  const int64_t length = problem.axes[2].cells * problem.channels;
  return (problem.task == Task::kMax || problem.task == Task::kAverage) &&
         problem.source_type != StoredType::kFloat64 && problem.rank == 2 &&
         choose_lanes(problem) == InLanes::kResults && stride > 1 && taps >= stride && taps <= 4 * stride &&
         length >= kLanes<float> && length <= kLongestRow;
}

template <Task kTask, class Real>
std::unique_ptr<FirstPass<Real>> first_pass(const PoolProblem& problem) {
  if constexpr (std::is_floating_point_v<Real>) {
    if (choose_lanes(problem) == InLanes::kTaps) return std::make_unique<TapsInLanes<kTask, Real>>(problem);
    if (choose_lanes(problem) == InLanes::kResults) return std::make_unique<ResultsInLanes<kTask, Real>>(problem);
  }
  return std::make_unique<ChannelsInLanes<kTask, Real>>(problem);
}

template <Task kTask, class Real>
class Folder : public TileWorker {
 public:
  explicit Folder(const PoolProblem& problem) : problem_(problem), across_(first_pass<kTask, Real>(problem)) {}

  void operator()(const Tile& tile) override {
    tile_ = &tile;
    pitch_ = across_->start(tile);
    at_once_ = greater<int64_t>(group_size(kTask, problem_.axes[1]), ceil_div(kBatchValues, pitch_));
    results_ = result_buffer_.resize(at_once_ * pitch_, kCoded);
    if (problem_.rank == 1) return fold_planes();

    down_.fill(problem_, tile, 1);
    sources_at_once_ = ceil_div(kBatchValues * 2, greater(pitch_, tile.sources[2].size() * tile.channels.size()));
    source_rows_ = tile.planes.size() * tile.sources[0].size() * tile.sources[1].size();
    const int64_t ring_rows = lesser(reach(1, at_once_) + sources_at_once_ - 1, source_rows_);
    rows_ = {row_buffer_.resize(ring_rows * pitch_, kCoded), pitch_, 0, greater<int64_t>(ring_rows, 1)};
    folded_ = top_ = 0;
    for (int64_t plane = tile.planes.begin; plane < tile.planes.end; ++plane) {
      problem_.rank == 2 ? fold_image(plane) : fold_volume(plane);
    }
  }

 private:
  static constexpr bool kCoded = has_codes(kTask), kAdjoint = is_adjoint(kTask);

  // Where the sources end that the tile's first `results` results read, counted from its first source.
  int32_t end_of_sources(int axis, int32_t results) const {
    return problem_.axes[axis].hull(tile_->results[axis].begin + results - 1, kAdjoint).end -
           tile_->sources[axis].begin;
  }

  // The most sources that a batch of results spans.
  int64_t reach(int axis, int32_t batch) const {
    int32_t most = 0;
    for (int32_t first = 0, count = tile_->results[axis].size(); first < count; first += batch) {
      const int32_t begin = problem_.axes[axis].hull(tile_->results[axis].begin + first, kAdjoint).begin;
      most = greater(most, end_of_sources(axis, lesser(first + batch, count)) + tile_->sources[axis].begin - begin);
    }
    return most;
  }

  void fold_planes() {
    for (int64_t plane = tile_->planes.begin; plane < tile_->planes.end; plane += at_once_) {
      const int64_t count = lesser<int64_t>(at_once_, tile_->planes.end - plane);
      across_->fold_next(count, results_);
      ResultRows(problem_, *tile_, plane, 0, 0, count).finish(results_, pitch_);
    }
  }

  // Rows are folded as late as possible, so that they are still in the cache, and reading overlaps writing.
  [[gnu::noinline]] void fold_down(Range batch, Coded<Real> to, const Prefetcher& prefetcher) {
    for (const int64_t end = top_ + end_of_sources(1, batch.end); folded_ < end;) {
      const int64_t slot = folded_ % rows_.size;
      const int64_t count = lesser(lesser(sources_at_once_, rows_.size - slot), source_rows_ - folded_);
      across_->fold_next(count, rows_.start + slot * pitch_);
      folded_ += count;
    }
    fold_axis<Source::kRing>(problem_.axes[1], down_, batch, rows_, pitch_, to, prefetcher);
    if (batch.end < tile_->results[1].size()) return;
    top_ += tile_->sources[1].size();
    rows_.origin = top_ % rows_.size;
  }

  template <class Body>
  void for_each_batch(Body body) const {
    for (int32_t y = 0, end = tile_->results[1].size(); y < end; y += at_once_) {
      body(Range{y, lesser(y + at_once_, end)});
    }
  }

  void fold_image(int64_t plane) {
    for_each_batch([&](Range batch) {
      const ResultRows target(problem_, *tile_, plane, 0, batch.begin, batch.size());
      const Coded<Real> rows = rows_for(target);
      fold_down(batch, rows, target.prefetcher());
      target.finish(rows, pitch_);
    });
  }

  void fold_volume(int64_t plane) {
    through_.fill(problem_, *tile_, 0);
    const int64_t slice = tile_->results[1].size() * pitch_, ring_slices = greater<int64_t>(reach(0, 1), 1);
    const Coded<Real> slices = slice_buffer_.resize(ring_slices * slice, kCoded);
    for (int32_t z = 0, folded = 0; z < tile_->results[0].size(); ++z) {
      for (; folded < end_of_sources(0, z + 1); ++folded) {
        const Coded<Real> to = slices + folded % ring_slices * slice;
        for_each_batch([&](Range batch) { fold_down(batch, to + batch.begin * pitch_, {}); });
      }
      for_each_batch([&](Range batch) {
        const ResultRows target(problem_, *tile_, plane, z, batch.begin, batch.size());
        const Sources<Real, Real> from{slices + batch.begin * pitch_, slice, 0, ring_slices};
        const Coded<Real> rows = rows_for(target);
        fold_taps<Source::kRing>(through_, {z, z + 1}, from, batch.size() * pitch_, rows, target.prefetcher());
        target.finish(rows, pitch_);
      });
    }
  }

  Coded<Real> rows_for(const ResultRows& target) const {
    Real* const in_place = target.in_place<Real>(pitch_);
    return {in_place ? in_place : results_.values, results_.codes};
  }

  const PoolProblem& problem_;
  std::unique_ptr<FirstPass<Real>> across_;
  TapTable<kTask, Real> down_, through_;
  Buffer<Real> row_buffer_, slice_buffer_, result_buffer_;
  const Tile* tile_;
  Coded<Real> results_;       // Of one batch.
  Sources<Real, Real> rows_;  // After the first pass.
  int64_t pitch_;             // Of both.
  int32_t at_once_;           // Result rows in a batch.
  int64_t sources_at_once_;
  int64_t source_rows_, folded_, top_;  // The tile's, those that are done, and those before the current slice.
};

// In values: the rings, a batch of results, and any copies of a source row, which should fit the nearest cache.
double footprint(const PoolProblem& problem, const Tiling::Sizes& results, const Tiling::Sizes& sources) {
  using enum Tiling::Cut;
  const int32_t batch = group_size(problem.task, problem.axes[1]);
  auto ring = [&](int i, int32_t results) {
    const Axis& axis = problem.axes[i];
    const bool adjoint = is_adjoint(problem.task);
    return lesser(sources[i], 1.0 * axis.most_sources(adjoint) * axis.step(adjoint) + axis.pace(results - 1));
  };
  const double rows = batch + (problem.rank > 1) * ring(1, batch) + (problem.rank > 2) * ring(0, 1) * results[kHeight];
  const double copies = choose_lanes(problem) == InLanes::kResults ? 8 * greater(results[kWidth], sources[kWidth]) : 0;
  return ((1 + has_codes(problem.task)) * rows * results[kWidth] + copies) * results[kChannels];
}

}  // namespace

void fold(const PoolProblem& given, const Threads& threads) {
  using enum Tiling::Cut;
  const PoolProblem problem = with_convenient_planes(given);
  if (suits_down_first(problem)) {
    const Tiling tiling(problem, threads, {kPlanes, kHeight}, kCachedValues,
                        [](const Tiling::Sizes& results, const Tiling::Sizes&) { return 4 * results[kHeight]; });
    return problem.task == Task::kMax ? tiling.run<DownFirstFolder<Task::kMax>>(threads)
                                      : tiling.run<DownFirstFolder<Task::kAverage>>(threads);
  }
  const Tiling tiling(problem, threads, {kPlanes, kDepth, kHeight, kWidth, kChannels}, kCachedValues,
                      std::bind_front(footprint, problem));
  visit_constant<Task::kMax, Task::kArgMax, Task::kAverage, Task::kSpread>(
      problem.task, [&]<Task kTask>(Constant<kTask>) {
        if constexpr (is_maximum(kTask)) {
          const bool fills_keys = size_of(problem.source_type) <= 2 && problem.channels >= kLanes<Key>;
          if (fills_keys && !problem.wide_codes) return tiling.run<Folder<kTask, Key>>(threads);
        }
        problem.source_type == StoredType::kFloat64 ? tiling.run<Folder<kTask, double>>(threads)
                                                    : tiling.run<Folder<kTask, float>>(threads);
      });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
