// Combines the taps of a window along one axis, for many neighbouring values at once.
#pragma once

#include <vector>

#include "pooling/cpu/rows.h"

namespace jaxops::cpu::JAXOPS_ISA {

// What one result reads.
template <class Real>
struct Taps {
  int32_t first, count;  // `first` counts from the tile's first source.
  int32_t code;          // Of the first, along this axis.
  Real scale;            // For kAverage.
};

// The taps of a tile's results along one axis.
template <Task kTask, class Real>
struct TapTable {
  std::vector<Taps<Real>> taps;
  std::vector<Real> weights;  // For kSpread, of each source.
  int32_t step;
  int32_t code_step;

  void fill(const Axis& axis, Range results, Range sources, int32_t later_taps) {
    if (!taps.empty() && results.begin == begin_ && results.size() == std::ssize(taps)) return;
    begin_ = results.begin;
    step = axis.step(is_adjoint(kTask));
    code_step = later_taps;
    taps.resize(results.size());
    for (int32_t i = results.begin; i < results.end; ++i) {
      const Span span = axis.span(i, is_adjoint(kTask));
      taps[i - results.begin] = {span.count ? span.first - sources.begin : 0, span.count,
                                 kTask == Task::kArgMax ? axis.tap(i, span.first) : 0,
                                 kTask == Task::kAverage ? Real{1} / axis.divisor(i) : 0};
    }
    weights.resize(kTask == Task::kSpread ? sources.size() : 0);
    for (size_t i = 0; i < weights.size(); ++i) weights[i] = Real{1} / axis.divisor(sources.begin + i);
  }

 private:
  int32_t begin_;
};

// Combines kVectors vectors from `from` with the same from each later tap, `pitch` values on. With kCarried, `from` has
// the codes of the later axes.
template <int kVectors, bool kCarried, Task kTask, class Real, class Pixel>
[[gnu::always_inline]] inline void fold_vectors(const TapTable<kTask, Real>& table, Taps<Real> taps,
                                                Coded<Pixel, Real> from, int64_t pitch, Coded<Real> to, int64_t at) {
  using Codes = Vector<CodeOf<Real>>;
  constexpr int kStep = kLanes<Real>;
  Vector<Real> totals[kVectors];
  [[maybe_unused]] Codes codes[kVectors] = {};
  for (auto& total : totals) total = splat<Real>(is_maximum(kTask) ? -kInfinity<Real> : 0);

  // From the last tap to the first, so that the first of several maxima or NaNs stays.
  int64_t offset = at + (taps.first + int64_t{taps.count - 1} * table.step) * pitch;
  [[maybe_unused]] Codes code = splat<CodeOf<Real>>((taps.code + taps.count - 1) * table.code_step);
  for (int32_t tap = taps.count; tap-- > 0; offset -= table.step * pitch, code -= table.code_step) {
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      const Vector<Real> value = load_pixels<Real>(from.values + offset + i * kStep);
      if constexpr (kTask == Task::kMax) {
        totals[i] = maximum(value, totals[i]);
      } else if constexpr (kTask == Task::kArgMax) {
        const auto wins = (value >= totals[i]) | (value != value);
        totals[i] = wins ? value : totals[i];
        codes[i] = wins ? kCarried ? code + load(from.codes + offset + i * kStep) : code : codes[i];
      } else if constexpr (kTask == Task::kAverage) {
        totals[i] += value;
      } else {
        totals[i] += value * table.weights[taps.first + tap * table.step];
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kVectors; ++i) {
    store(to.values + at + i * kStep, kTask == Task::kAverage ? totals[i] * taps.scale : totals[i]);
    if constexpr (kTask == Task::kArgMax) store(to.codes + at + i * kStep, codes[i]);
  }
}

// For each of `results` in turn, writes `length` values, which must fill a vector. Sources are `pitch` values apart.
template <bool kCarried, Task kTask, class Real, class Pixel>
[[gnu::noinline]] void fold_taps(const TapTable<kTask, Real>& table, Range results, Coded<Pixel, Real> from,
                                 int64_t pitch, int64_t length, Coded<Real> to) {
  constexpr int kStep = kLanes<Real>, kAtOnce = 4;
  for (int32_t result = results.begin; result < results.end; ++result, to = to + length) {
    const Taps<Real> taps = table.taps[result];
    int64_t at = 0;
    for (; at + kAtOnce * kStep <= length; at += kAtOnce * kStep) {
      fold_vectors<kAtOnce, kCarried>(table, taps, from, pitch, to, at);
    }
    for (; at < length; at += kStep) fold_vectors<1, kCarried>(table, taps, from, pitch, to, lesser(at, length - kStep));
  }
}

}  // namespace jaxops::cpu::JAXOPS_ISA
