// Combines the taps of a window along one axis, for many neighbouring values at once.
#pragma once

#include <vector>

#include "pooling/cpu/rows.h"

namespace jaxops::cpu::JAXOPS_ISA {

// A long sum is added up in blocks of this many terms, so that it stays accurate.
inline constexpr int32_t kSumBlock = 512;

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

  [[gnu::noinline]] void fill(const PoolProblem& problem, const Tile& tile, int axis_number) {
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
  kRing,    // They are in a ring, with the codes of an earlier pass.
  kStaged,  // The table lists their offsets, and they are already weighted.
};

// Where the sources of a pass are.
template <class Pixel, class Real>
struct Sources {
  Coded<Pixel, Real> start;
  int64_t pitch = 0;             // In values.
  int64_t origin = 0, size = 0;  // For kRing: where the tile's first source would be, and how many fit.
};

// Combines kVectors vectors of each tap.
template <int kVectors, Source kSource, Task kTask, class Real, class Pixel>
[[gnu::always_inline]] inline void fold_vectors(const TapTable<kTask, Real>& table, Taps<Real> taps,
                                                const Sources<Pixel, Real>& sources, int64_t last, Coded<Real> to,
                                                int64_t at) {
  using Codes = Vector<CodeOf<Real>>;
  constexpr int kStep = kLanes<Real>;
  Vector<Real> totals[kVectors] = {};
  [[maybe_unused]] Codes codes[kVectors];
  [[maybe_unused]] Codes own_code = splat<CodeOf<Real>>(taps.code + (taps.count - 1) * table.code_step);
  [[maybe_unused]] const Codes code_step = splat<CodeOf<Real>>(table.code_step);
  const Coded<Pixel, Real> from = sources.start;
  const int64_t step = table.step * sources.pitch, ring = sources.size * sources.pitch, *offsets = table.offsets.data();
  [[maybe_unused]] const Real* weights = table.weights.data() + (kTask == Task::kSpread ? taps.first : 0);
  [[maybe_unused]] const int64_t weight_step = table.step;
  int64_t next = last;

  // Taps must be taken from the last to the first. That also lets the first of several maxima or NaNs stay.
  auto take = [&](int32_t tap) __attribute__((always_inline)) {
    const int64_t offset = at + (kSource == Source::kStaged ? offsets[tap] : next);
    next -= step;
    if (kSource == Source::kRing && next < 0) next += ring;
    return offset;
  };
  auto add = [&](int32_t tap, auto is_start) __attribute__((always_inline)) {
    const int64_t offset = take(tap);
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      Vector<Real> value = load_values<Real>(from.values + offset + i * kStep);
      if constexpr (kTask == Task::kSpread && kSource != Source::kStaged) value *= weights[tap * weight_step];
      if constexpr (kTask == Task::kArgMax) {
        const Codes code = kSource == Source::kRing ? own_code + load(from.codes + offset + i * kStep) : own_code;
        if constexpr (is_start) {
          totals[i] = value;
          codes[i] = code;
        } else {
          keep_greater(value, code, totals[i], codes[i]);
        }
      } else {
        totals[i] = is_start ? value : kTask == Task::kMax ? maximum(value, totals[i]) : totals[i] + value;
      }
    }
    own_code -= code_step;
  };
  if (!is_adjoint(kTask) || taps.count) add(taps.count - 1, std::true_type{});
  int32_t tap = taps.count - 2;
#pragma GCC unroll 1
  for (; kTask == Task::kMax && tap > 0; tap -= 2) {
    const Pixel *a = from.values + take(tap), *b = from.values + take(tap - 1);
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      totals[i] = maximum(load_values<Real>(a + i * kStep), load_values<Real>(b + i * kStep), totals[i]);
    }
  }
#pragma GCC unroll 1
  for (; tap >= 0; --tap) add(tap, std::false_type{});

#pragma GCC unroll 8
  for (int i = 0; i < kVectors; ++i) {
    store(to.values + at + i * kStep, kTask == Task::kAverage ? totals[i] * taps.scale : totals[i]);
    if constexpr (kTask == Task::kArgMax) store(to.codes + at + i * kStep, codes[i]);
  }
}

// Averages a window of many taps, into `length` values.
template <Source kSource, class Real, class Pixel>
[[gnu::noinline]] void fold_long_average(const TapTable<Task::kAverage, Real>& table, Taps<Real> taps,
                                         const Sources<Pixel, Real>& from, int64_t length, Real* to) {
  std::vector<Real> block(length);
  std::vector<double> totals(length);
  for (int32_t tap = 0; tap < taps.count; ++tap) {
    const int64_t offset =
        kSource == Source::kStaged ? table.offsets[tap] : (taps.first + int64_t{tap} * table.step) * from.pitch;
    for (int64_t i = 0; i < length; ++i) block[i] += to_real<Real>(from.start.values[offset + i]);
    if ((taps.count - 1 - tap) % kSumBlock) continue;
    for (int64_t i = 0; i < length; ++i) totals[i] += std::exchange(block[i], 0);
  }
  for (int64_t i = 0; i < length; ++i) to[i] = totals[i] * taps.scale;
}

// For each of `results` in turn, writes `length` values, which must fill a vector.
template <Source kSource, Task kTask, class Real, class Pixel>
[[gnu::noinline]] void fold_taps(const TapTable<kTask, Real>& table, Range results, const Sources<Pixel, Real> from,
                                 int64_t length, Coded<Real> to, Prefetcher prefetcher = {}) {
  constexpr int kStep = kLanes<Real>, kAtOnce = 4, kMostAtOnce = kTask == Task::kArgMax ? 4 : 8;
  prefetcher.spread_over(results.size() * ceil_div<int64_t>(length, kMostAtOnce * kStep));
  for (int32_t result = results.begin; result < results.end; ++result) {
    const Taps<Real> taps = table.taps[result];
    int64_t at = 0, last = taps.first + int64_t{greater(taps.count - 1, 0)} * table.step;
    if (kSource == Source::kRing) last = static_cast<uint32_t>(from.origin + last) % static_cast<uint32_t>(from.size);
    last *= from.pitch;
    if constexpr (kTask == Task::kAverage && kSource != Source::kRing) {
      if (taps.count > 4 * kSumBlock) [[unlikely]] {
        fold_long_average<kSource>(table, taps, from, length, to.values);
        at = length;
      }
    }
    for (; at + kMostAtOnce * kStep <= length; at += kMostAtOnce * kStep) {
      prefetcher.step();
      fold_vectors<kMostAtOnce, kSource>(table, taps, from, last, to, at);
    }
    if (at < length) prefetcher.step();
    if constexpr (kAtOnce < kMostAtOnce) {
      if (at + kAtOnce * kStep <= length)
        fold_vectors<kAtOnce, kSource>(table, taps, from, last, to, std::exchange(at, at + kAtOnce * kStep));
    }
    for (; at < length; at += kStep) fold_vectors<1, kSource>(table, taps, from, last, to, lesser(at, length - kStep));
    to.values += length;
    if (kTask == Task::kArgMax) to.codes += length;
  }
}

}  // namespace jaxops::cpu::JAXOPS_ISA
