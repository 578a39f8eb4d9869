// Gathers maxima or their gradient with channels in the lanes of a vector, which they must fill.
#pragma once

#include "pooling/cpu/links.h"

namespace jaxops::cpu::JAXOPS_ISA {

// Whether a result is whole cache lines, and would have left a typical last-level cache before it is used.
inline bool is_worth_streaming(const PoolProblem& problem) {
  constexpr int64_t kCacheBytes = 32 << 20;
  const int64_t pixel_bytes = problem.channels * size_of(problem.result_type);
  return pixel_bytes % kLineBytes == 0 && reinterpret_cast<uintptr_t>(problem.result) % kLineBytes == 0 &&
         problem.planes * (problem.cells() + problem.windows()) * pixel_bytes > kCacheBytes;
}

template <Task kTask, class Pixel>
class ChannelGatherer : public TileWorker {
 public:
  explicit ChannelGatherer(const PoolProblem& problem)
      : problem_(problem), streams_(kStep * sizeof(Pixel) >= 32 && is_worth_streaming(problem)) {}

  void operator()(const Tile& tile) override {
    columns_.fill(problem_, 2, tile.results[2]);
    for (int64_t plane = tile.planes.begin; plane < tile.planes.end; ++plane) {
      rows_.for_each(problem_, tile, plane, [&](int32_t, int32_t, int64_t result, Links rows) {
        gather_row(rows, result, tile.channels.size());
      });
    }
    if (streams_) finish_streaming();
  }

 private:
  using Real = std::conditional_t<is_maximum(kTask) && sizeof(Pixel) <= 2, Key, RealOf<Pixel>>;
  using Code = CodeOf<Real>;
  static constexpr int kStep = kLanes<Real>;

  [[gnu::noinline]] void gather_row(Links rows, int64_t result, int64_t channels) const {
    const Pixel* const sources = static_cast<const Pixel*>(problem_.source);
    Pixel* const results = static_cast<Pixel*>(problem_.result);
    uint8_t* const stored_codes = static_cast<uint8_t*>(problem_.codes);
    const int64_t pitch = problem_.channels;
    const bool streams = streams_, relu = is_maximum(kTask) && problem_.relu;

    auto gather = [&]<int kVectors>(Constant<kVectors>, Links columns, int64_t channel) __attribute__((always_inline)) {
      Vector<Real> totals[kVectors] = {};
      Vector<Code> codes[kVectors] = {};
      if constexpr (is_maximum(kTask)) std::fill_n(totals, kVectors, splat(kLeast<Real>));
      for (const Link& row : rows) {
        for (const Link& column : columns) {
          const int64_t at = row.offset + column.offset + channel;
          const Vector<Code> code = splat<Code>(row.code + column.code);
          if (row.is_new) {
            prefetch_ahead(sources + at, kVectors * kStep);
            if (kTask == Task::kScatter) prefetch_ahead(stored_codes + at, 1);
          }
#pragma GCC unroll 4
          for (int i = 0; i < kVectors; ++i) {
            const Vector<Real> value = load_values<Real>(sources + at + i * kStep);
            if constexpr (kTask == Task::kMax) {
              totals[i] = maximum(value, totals[i]);
            } else if constexpr (kTask == Task::kArgMax) {
              keep_greater(value, code, totals[i], codes[i]);
            } else {
              totals[i] = add_where_equal(totals[i], value, load_widened<Code>(stored_codes + at + i * kStep), code);
            }
          }
        }
      }
      const int64_t at = result + channel;
      if (!streams) prefetch_ahead(results + at, kVectors * kStep);
      if (kTask == Task::kArgMax) prefetch_ahead(stored_codes + at, 1);
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) {
        if (relu) rectify<Real>(totals[i], codes[i]);
        if (streams) {
          Pixel pixels[kStep];
          store_values<Real>(pixels, totals[i]);
          stream(results + at + i * kStep, pixels);
        } else {
          store_values<Real>(results + at + i * kStep, totals[i]);
        }
        if constexpr (kTask == Task::kArgMax) store_narrowed(stored_codes + at + i * kStep, codes[i]);
      }
    };
    for (const Links columns : columns_.of_results) {
      int64_t channel = 0;
      for (; channel + 4 * kStep <= channels; channel += 4 * kStep) gather(Constant<4>{}, columns, channel);
      if (channel + 2 * kStep <= channels) gather(Constant<2>{}, columns, std::exchange(channel, channel + 2 * kStep));
      for (; channel < channels; channel += kStep) gather(Constant<1>{}, columns, lesser(channel, channels - kStep));
      result += pitch;
    }
  }

  const PoolProblem& problem_;
  const bool streams_;
  RowLinks rows_;
  LinkTable columns_;
};

}  // namespace jaxops::cpu::JAXOPS_ISA
