// Combines the taps of a window along one axis, for many neighbouring values at once.
#pragma once

#include <vector>

#include "pooling/cpu/rows.h"

namespace jaxops::cpu::JAXOPS_ISA {

template <Task kTask, class Real>
inline constexpr Real kNeutral = is_maximum(kTask) ? -kInfinity<Real> : 0;

// What one result reads.
template <class Real>
struct Taps {
  int32_t first, count;  // `first` counts from the tile's first source.
  int32_t code;          // Of the first.
  Real scale;            // For kAverage.
};

// The taps of a tile's results along one axis.
template <Task kTask, class Real>
struct TapTable {
  std::vector<Taps<Real>> taps;
  std::vector<Real> weights;     // For kSpread, of each source.
  std::vector<int64_t> offsets;  // For Source::kStaged, of each tap.
  int32_t step = 0;
  int32_t code_step = 0;

  void fill(const PoolProblem& problem, const Tile& tile, int axis_number) {
    const Axis& axis = problem.axes[axis_number];
    const Range results = tile.results[axis_number], sources = tile.sources[axis_number];
    if (std::exchange(filled_for_, results) == results) return;
    step = axis.step(is_adjoint(kTask));
    code_step = problem.code_step(axis_number);
    taps.resize(results.size());
    for (int32_t i = results.begin; i < results.end; ++i) {
      const Span span = axis.span(i, is_adjoint(kTask));
      taps[i - results.begin] = {span.count ? span.first - sources.begin : 0, span.count,
                                 kTask == Task::kArgMax ? axis.tap(i, span.first) * code_step : 0,
                                 kTask == Task::kAverage ? axis.share<Real>(i) : 0};
    }
    weights.resize(kTask == Task::kSpread ? sources.size() : 0);
    for (size_t i = 0; i < weights.size(); ++i) weights[i] = axis.share<Real>(sources.begin + i);
  }

 private:
  Range filled_for_ = {};
};

enum class Source {
  kPixels,  // Taps are evenly spaced.
  kRows,    // They are too, and have the codes of an earlier pass.
  kStaged,  // The table lists their offsets, and they are already weighted.
};

// Combines kVectors vectors of each tap.
template <int kVectors, Source kSource, Task kTask, class Real, class Pixel>
[[gnu::always_inline]] inline void fold_vectors(const TapTable<kTask, Real>& table, Taps<Real> taps,
                                                Coded<Pixel, Real> from, int64_t pitch, Coded<Real> to, int64_t at) {
  using Codes = Vector<CodeOf<Real>>;
  constexpr int kStep = kLanes<Real>;
  Vector<Real> totals[kVectors] = {};
  [[maybe_unused]] Codes codes[kVectors];

  auto add = [&](int32_t tap, auto is_start) __attribute__((always_inline)) {
    const int64_t source = taps.first + int64_t{tap} * table.step;
    const int64_t offset = at + (kSource == Source::kStaged ? table.offsets[tap] : source * pitch);
    [[maybe_unused]] const Codes own_code = splat<CodeOf<Real>>(taps.code + tap * table.code_step);
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      Vector<Real> value = load_pixels<Real>(from.values + offset + i * kStep);
      if constexpr (kTask == Task::kSpread && kSource != Source::kStaged) value *= table.weights[source];
      if constexpr (kTask == Task::kArgMax) {
        const Codes code = kSource == Source::kRows ? own_code + load(from.codes + offset + i * kStep) : own_code;
        const Codes wins = is_start ? ~Codes{} : at_least_or_nan(value, totals[i]);
        totals[i] = wins < 0 ? value : totals[i];
        codes[i] = is_start ? code : wins < 0 ? code : codes[i];
      } else {
        totals[i] = is_start ? value : kTask == Task::kMax ? maximum(value, totals[i]) : totals[i] + value;
      }
    }
  };
  // From the last tap to the first, so that the first of several maxima or NaNs stays.
  if (!is_adjoint(kTask) || taps.count) add(taps.count - 1, std::true_type{});
#pragma GCC unroll 1
  for (int32_t tap = taps.count - 2; tap >= 0; --tap) add(tap, std::false_type{});

#pragma GCC unroll 8
  for (int i = 0; i < kVectors; ++i) {
    store(to.values + at + i * kStep, kTask == Task::kAverage ? totals[i] * taps.scale : totals[i]);
    if constexpr (kTask == Task::kArgMax) store(to.codes + at + i * kStep, codes[i]);
  }
}

// For each of `results` in turn, writes `length` values, which must fill a vector. Sources are `pitch` values apart.
template <Source kSource, Task kTask, class Real, class Pixel>
[[gnu::noinline]] void fold_taps(const TapTable<kTask, Real>& table, Range results, Coded<Pixel, Real> from,
                                 int64_t pitch, int64_t length, Coded<Real> to, Prefetcher prefetcher = {}) {
  constexpr int kStep = kLanes<Real>, kAtOnce = 4, kMostAtOnce = kTask == Task::kArgMax ? 4 : 8;
  prefetcher.spread_over(results.size() * ceil_div<int64_t>(length, kMostAtOnce * kStep));
  for (int32_t result = results.begin; result < results.end; ++result) {
    const Taps<Real> taps = table.taps[result];
    int64_t at = 0;
    for (; at + kMostAtOnce * kStep <= length; at += kMostAtOnce * kStep) {
      prefetcher.step();
      fold_vectors<kMostAtOnce, kSource>(table, taps, from, pitch, to, at);
    }
    if (at < length) prefetcher.step();
    if (kAtOnce < kMostAtOnce && at + kAtOnce * kStep <= length) {
      fold_vectors<kAtOnce, kSource>(table, taps, from, pitch, to, at);
      at += kAtOnce * kStep;
    }
    for (; at < length; at += kStep) fold_vectors<1, kSource>(table, taps, from, pitch, to, lesser(at, length - kStep));
    to.values += length;
    if (kTask == Task::kArgMax) to.codes += length;
  }
}

}  // namespace jaxops::cpu::JAXOPS_ISA
