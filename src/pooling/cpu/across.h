// The first pass over a tile, along its rows, where the lanes of a vector hold channels or the taps of one window.
// staging.h has the third way, where they hold neighbouring results.
//
// Each has `start(tile)`, which returns the pitch of the rows that it writes, and folds a few rows in each call.
#pragma once

#include <bit>
#include <functional>
#include <span>

#include "pooling/cpu/taps.h"

namespace jaxops::cpu::JAXOPS_ISA {

// The channels must fill a vector.
template <Task kTask, class Pixel, class Value = RealOf<Pixel>>
class ChannelsInLanes {
 public:
  using Real = Value;

  explicit ChannelsInLanes(const PoolProblem& problem) : problem_(problem) {}

  int64_t start(const Tile& tile) {
    table_.fill(problem_, tile, 2);
    channels_ = tile.channels.size();
    sources_ = tile.sources[2].size();
    constexpr int64_t kNearBytes = 4096, kFarBytes = 64 * 1024;
    const int64_t pixel = problem_.channels * sizeof(Pixel), window = table_.taps[0].count * table_.step * pixel;
    const bool is_long = channels_ == problem_.channels && sources_ * pixel > window + kNearBytes;
    ahead_ = is_long ? window + kNearBytes : problem_.axes[2].sources(is_adjoint(kTask)) * pixel;
    if ((is_long ? ahead_ : sources_ * channels_ * int64_t{sizeof(Pixel)}) > kFarBytes) sources_ = 0;
    return pitch_ = round_up<int64_t>(table_.taps.size() * channels_, kLanes<Real>);
  }

  void operator()(std::span<const Pixel* const> rows, Coded<Real> to) const {
    for (const Pixel* row : rows) {
      const Prefetcher prefetcher(reinterpret_cast<uintptr_t>(row) + ahead_, channels_ * sizeof(Pixel),
                                  problem_.channels * sizeof(Pixel), sources_);
      fold_taps<Source::kPixels>(table_, {0, static_cast<int32_t>(table_.taps.size())}, Sources<const Pixel, Real>{{row}, problem_.channels},
                                 channels_, to, prefetcher);
      to = to + pitch_;
    }
  }

 private:
  const PoolProblem& problem_;
  TapTable<kTask, Real> table_;
  int64_t channels_, pitch_;
  int64_t sources_, ahead_;  // How many pixels to prefetch, and how many bytes on.
};

// One window at a time, which suits long strides. It has vectors only for one channel without dilation.
template <Task kTask, class Pixel>
class TapsInLanes {
 public:
  using Real = RealOf<Pixel>;

  explicit TapsInLanes(const PoolProblem& problem) : problem_(problem), axis_(problem.axes[2]) {}

  int64_t start(const Tile& tile) {
    results_ = tile.results[2];
    sources_ = tile.sources[2];
    return pitch_ = round_up<int64_t>(results_.size() * problem_.channels, kStep);
  }

  void operator()(std::span<const Pixel* const> rows, Coded<Real> to) const {
    for (const Pixel* row : rows) {
      if constexpr (kTask == Task::kSpread) {
        spread(row, to.values);
      } else {
        fold(row, to);
      }
      to = to + pitch_;
    }
  }

 private:
  static constexpr int kStep = kLanes<Real>;

  void spread(const Pixel* row, Real* __restrict sums) const {
    const Axis axis = axis_;
    const int64_t channels = problem_.channels, step = axis.dilation * channels;
    std::fill_n(sums, pitch_, 0);
    for (int32_t window = sources_.begin; window < sources_.end; ++window) {
      const Span span = axis.taps_within(window, results_);
      for (int64_t channel = 0; span.count && channel < channels; ++channel) {
        const Real value = to_real<Real>(row[(window - sources_.begin) * channels + channel]) * axis.share<Real>(window);
        Real* cells = sums + (span.first - results_.begin) * channels + channel;
        if (step == 1) {
          for (int32_t i = 0; i < span.count; ++i) cells[i] += value;
        } else {
          for (int32_t i = 0; i < span.count; ++i) cells[i * step] += value;
        }
      }
    }
  }

  void fold(const Pixel* row, Coded<Real> to) const {
    const Axis axis = axis_;
    const int64_t channels = problem_.channels, step = axis.dilation * channels;
    for (int64_t at = 0, window = results_.begin; window < results_.end; ++window) {
      const Span span = axis.span(window, false);
      for (int64_t channel = 0; channel < channels; ++channel, ++at) {
        const Pixel* taps = row + (span.first - sources_.begin) * channels + channel;
        if constexpr (kTask == Task::kAverage) {
          to.values[at] = sum(taps, span.count, step) * axis.share<Real>(window);
        } else {
          to.values[at] = greatest(taps, span.count, step);
        }
        if constexpr (kTask == Task::kArgMax) {
          const int32_t tap = axis.tap(window, span.first) + find(taps, span.count, step, to.values[at]);
          to.codes[at] = tap * problem_.code_step(2);
        }
      }
    }
  }

  // Folds `count` vectors into one, in several chains.
  template <class Combine>
  static Vector<Real> fold_run(const Pixel* taps, int32_t count, Combine combine) {
    Vector<Real> a = splat(kNeutral<kTask, Real>), b = a;
    for (; count >= 2; count -= 2, taps += 2 * kStep) {
      __builtin_prefetch(taps + 2048 / sizeof(Pixel));
      a = combine(load_pixels<Real>(taps), a);
      b = combine(load_pixels<Real>(taps + kStep), b);
    }
    return combine(count ? combine(load_pixels<Real>(taps), a) : a, b);
  }

  // In blocks, so that a long sum stays exact.
  static double sum(const Pixel* taps, int32_t count, int64_t step) {
    constexpr int32_t kBlockVectors = 512;
    double total = 0;
    for (int32_t vectors; step == 1 && (vectors = lesser(count / kStep, kBlockVectors)) > 0;) {
      total += fold_lanes(fold_run(taps, vectors, std::plus()), std::plus());
      taps += vectors * kStep;
      count -= vectors * kStep;
    }
    for (int32_t i = 0; i < count; ++i) total += to_real<Real>(taps[i * step]);
    return total;
  }

  static Real greatest(const Pixel* taps, int32_t count, int64_t step) {
    auto larger = [](Vector<Real> a, Vector<Real> b) { return maximum(a, b); };
    if (step == 1 && count >= kStep) {
      return fold_lanes(larger(fold_run(taps, count / kStep, larger), load_pixels<Real>(taps + count - kStep)), larger);
    }
    Real best = to_real<Real>(taps[0]);
    for (int32_t i = 1; i < count; ++i) best = beats(to_real<Real>(taps[i * step]), best) ? to_real<Real>(taps[i * step]) : best;
    return best;
  }

  // The first tap that holds the maximum.
  static int32_t find(const Pixel* taps, int32_t count, int64_t step, Real best) {
    int32_t i = 0;
    for (; step == 1 && best == best && i + kStep <= count; i += kStep) {
      const uint32_t smaller = greater_lanes(splat(best), load_pixels<Real>(taps + i));
      if (std::countr_one(smaller) < kStep) return i + std::countr_one(smaller);
    }
    while (i < count - 1 && beats(best, to_real<Real>(taps[i * step]))) ++i;
    return i;
  }

  const PoolProblem& problem_;
  const Axis& axis_;
  Range results_, sources_;
  int64_t pitch_;
};

}  // namespace jaxops::cpu::JAXOPS_ISA
