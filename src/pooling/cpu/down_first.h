// For images of few channels with a stride. Folding down the columns first is cheap, and leaves fewer rows for the
// dearer pass along them. It cannot find codes, because a tie would go to the first column instead of the first row.
#pragma once

#include "pooling/cpu/results_in_lanes.h"

namespace jaxops::cpu::JAXOPS_ISA {

// Its tiles must have whole rows, which must fill a vector.
template <Task kTask>
class DownFirstFolder : public TileWorker {
 public:
  explicit DownFirstFolder(const PoolProblem& problem)
      : problem_(problem), widened_(widened(problem)), across_(widened_) {}

  void operator()(const Tile& tile) override {
    const int64_t pitch = across_.start(tile), length = problem_.axes[2].cells * problem_.channels;
    const int64_t row_bytes = length * size_of(problem_.source_type), stride = problem_.axes[1].pace(1);
    const int64_t ahead = (problem_.axes[1].taps - stride) * row_bytes + round_up<int64_t>(kAheadBytes, row_bytes);
    const int32_t at_once = ceil_div(kBatchValues, length), height = tile.results[1].size();
    const Coded<float> columns = column_buffer_.resize(at_once * length, false);
    const Coded<float> results = result_buffer_.resize(at_once * pitch, false);
    rows_.clear();
    for (int32_t i = 0; i < at_once; ++i) {
      rows_.push_back(
          reinterpret_cast<const char*>(columns.values + i * length + tile.sources[2].begin * problem_.channels));
    }
    down_.fill(problem_, tile, 1);

    for (int64_t plane = tile.planes.begin; plane < tile.planes.end; ++plane) {
      const int64_t top = plane * problem_.axes[1].cells + tile.sources[1].begin;
      const char* const source = static_cast<const char*>(problem_.source) + top * row_bytes;
      for (int32_t y = 0; y < height; y += at_once) {
        const Range batch{y, lesser(y + at_once, height)};
        const int64_t bytes = batch.size() * stride * row_bytes;
        const Prefetcher prefetcher(down_.taps[y].first * row_bytes + ahead, bytes, bytes, 1);
        visit_source<kTask, float>(problem_, [&]<class Pixel>(Pixel) {
          const Sources<const Pixel, float> from{{reinterpret_cast<const Pixel*>(source)}, length};
          fold_taps<Source::kPixels>(down_, batch, from, length, columns, prefetcher.from(source));
        });
        across_.fold(RowList(rows_).first(batch.size()), results, {});
        ResultRows(problem_, tile, plane, 0, y, batch.size()).finish(results, pitch);
      }
    }
  }

 private:
  static constexpr int64_t kBatchValues = 512;  // Few, so that prefetching seldom pauses.

  static PoolProblem widened(PoolProblem problem) {
    problem.source_type = StoredType::kFloat32;
    return problem;
  }

  const PoolProblem& problem_;
  const PoolProblem widened_;  // As the pass along the rows sees it.
  ResultsInLanes<kTask, float> across_;
  TapTable<kTask, float> down_;
  Buffer<float> column_buffer_, result_buffer_;
  std::vector<const char*> rows_;
};

}  // namespace jaxops::cpu::JAXOPS_ISA
