// Maxima, averages and the averages' adjoint, one axis at a time within each tile.
#include "pooling/cpu/across.h"
#include "pooling/cpu/kernels.h"
#include "pooling/cpu/staging.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

constexpr int64_t kBatchValues = 2048;  // Short rows are taken together, up to about this size.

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
  virtual int64_t start(const Tile& tile) = 0;  // Returns the pitch of the rows that it writes.
  virtual void fold_next(int64_t rows, Coded<Real> to) = 0;
};

template <class Pixel, class Across>
class FirstPassOf : public FirstPass<typename Across::Real> {
 public:
  explicit FirstPassOf(const PoolProblem& problem) : problem_(problem), across_(problem) {}

  int64_t start(const Tile& tile) override {
    tile_ = &tile;
    plane_ = tile.planes.begin, z_ = tile.sources[0].begin, y_ = tile.sources[1].begin;
    return across_.start(tile);
  }

  void fold_next(int64_t rows, Coded<typename Across::Real> to) override {
    const Tile& tile = *tile_;
    const int64_t pitch = problem_.axes[2].sources(is_adjoint(problem_.task)) * problem_.channels;
    rows_.resize(rows);
    const Pixel* row = nullptr;
    for (const Pixel*& listed : rows_) {
      row = row ? row + pitch : static_cast<const Pixel*>(problem_.source) + row_offset(problem_, tile, false, plane_, z_, y_);
      listed = row;
      if (++y_ < tile.sources[1].end) continue;
      y_ = tile.sources[1].begin, row = nullptr;
      if (++z_ == tile.sources[0].end) z_ = tile.sources[0].begin, ++plane_;
    }
    across_(rows_, to);
  }

 private:
  const PoolProblem& problem_;
  Across across_;
  std::vector<const Pixel*> rows_;
  const Tile* tile_;
  int64_t plane_;  // Of the next row.
  int32_t z_, y_;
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

  [[gnu::noinline]] void operator()(const Tile& tile) {
    tile_ = &tile;
    pitch_ = across_->start(tile);
    at_once_ = ceil_div(kBatchValues, pitch_);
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
    return problem_.axes[axis].hull(tile_->results[axis].begin + results - 1, kAdjoint).end - tile_->sources[axis].begin;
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
      finish(ResultRows(problem_, *tile_, plane, 0, 0, count));
    }
  }

  // Rows are folded as late as possible, so that they are still in the cache, and reading overlaps writing.
  void fold_down(Range batch, Coded<Real> to, const Prefetcher& prefetcher) {
    for (const int64_t end = top_ + end_of_sources(1, batch.end); folded_ < end;) {
      const int64_t slot = folded_ % rows_.size;
      const int64_t count = lesser(lesser(sources_at_once_, rows_.size - slot), source_rows_ - folded_);
      across_->fold_next(count, rows_.start + slot * pitch_);
      folded_ += count;
    }
    fold_taps<Source::kRing>(down_, batch, rows_, pitch_, to, prefetcher);
    if (batch.end < tile_->results[1].size()) return;
    top_ += tile_->sources[1].size();
    rows_.origin = top_ % rows_.size;
  }

  template <class Body>
  void for_each_batch(Body body) const {
    for (int32_t y = 0, end = tile_->results[1].size(); y < end; y += at_once_) body(Range{y, lesser(y + at_once_, end)});
  }

  void fold_image(int64_t plane) {
    for_each_batch([&](Range batch) {
      const ResultRows target(problem_, *tile_, plane, 0, batch.begin, batch.size());
      fold_down(batch, results_, target.prefetcher());
      finish(target);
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
        fold_taps<Source::kRing>(through_, {z, z + 1}, from, batch.size() * pitch_, results_, target.prefetcher());
        finish(target);
      });
    }
  }

  void finish(const ResultRows& target) const {
    const Coded<Real> rows = results_;
    for (int64_t i = 0, end = is_maximum(kTask) && problem_.relu ? target.count() * pitch_ : 0; i < end; i += kLanes<Real>) {
      const Vector<Real> values = load(rows.values + i);
      store(rows.values + i, values < 0 ? 0 : values);
      if constexpr (kCoded) store(rows.codes + i, values > 0 ? load(rows.codes + i) : kNoCode<CodeOf<Real>>);
    }
    target.write(rows, pitch_);
  }

  const PoolProblem& problem_;
  std::unique_ptr<FirstPass<Real>> across_;
  TapTable<kTask, Real> down_, through_;
  Buffer<Real> row_buffer_, slice_buffer_, result_buffer_;
  const Tile* tile_;
  Coded<Real> results_;                 // Of one batch.
  Sources<Real, Real> rows_;            // After the first pass.
  int64_t pitch_;                       // Of both.
  int32_t at_once_;                     // Result rows in a batch.
  int64_t sources_at_once_;
  int64_t source_rows_, folded_, top_;  // The tile's, those that are done, and those before the current slice.
};

}  // namespace

void fold(const PoolProblem& given, const Threads& threads) {
  using enum Tiling::Cut;
  constexpr double kCachedValues = 128 * 1024;
  const PoolProblem problem = with_planes_joined(given);
  const bool adjoint = is_adjoint(problem.task);
  // Staging has several copies of a row, which should all fit the nearest cache.
  const double staged_copies = choose_lanes(problem) == InLanes::kResults ? 8 : 0;
  const Tiling tiling(problem, threads, {kPlanes, kDepth, kHeight, kWidth, kChannels}, kCachedValues,
                      [&](const Tiling::Sizes& results, const Tiling::Sizes& sources) {
                        auto ring = [&](int i) { return lesser<double>(sources[i], problem.axes[i].most_sources(adjoint) * problem.axes[i].step(adjoint)); };
                        const double rows = 1 + (problem.rank > 1) * ring(1) + (problem.rank > 2) * ring(0) * results[kHeight];
                        return ((1 + has_codes(problem.task)) * rows * results[kWidth] +
                                staged_copies * greater(results[kWidth], sources[kWidth])) * results[kChannels];
                      });
  visit_task<Task::kMax, Task::kArgMax, Task::kAverage, Task::kSpread>(problem.task, [&]<Task kTask>(Constant<kTask>) {
    visit_pooled<kTask>(problem.source_type, [&]<class Pixel>(Pixel) {
      if constexpr (is_maximum(kTask) && sizeof(Pixel) <= sizeof(Key)) {
        if (problem.channels >= kLanes<Key> && !problem.wide_codes) {
          using Keyed = FirstPassOf<Pixel, ChannelsInLanes<kTask, Pixel, Key>>;
          return tiling.for_each(threads, [&] { return Folder<kTask, Key>(problem, std::make_unique<Keyed>(problem)); });
        }
      }
      tiling.for_each(threads, [&] { return Folder<kTask, RealOf<Pixel>>(problem, first_pass<kTask, Pixel>(problem)); });
    });
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
