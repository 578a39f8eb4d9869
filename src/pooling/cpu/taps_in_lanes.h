// The first pass for few channels and long strides: one window at a time, whose taps fill the lanes if they are
// neighbours in memory.
#pragma once

#include <bit>
#include <functional>
#include <utility>

#include "pooling/cpu/first_pass.h"

namespace jaxops::cpu::JAXOPS_ISA {

// One channel of one window.
template <class Pixel>
struct Series {
  using Real = RealOf<Pixel>;
  static constexpr int kStep = kLanes<Real>;

  const Pixel* taps;
  int32_t count;
  int64_t step;

  Real operator[](int64_t tap) const { return to_real<Real>(taps[tap * step]); }

  // In blocks, so that a long sum stays accurate.
  double sum() const {
    double total = 0;
    int32_t tap = 0;
    for (int32_t vectors; step == 1 && (vectors = lesser((count - tap) / kStep, kSumBlock)) > 0;
         tap += vectors * kStep) {
      total += fold_lanes(fold_vectors(tap, vectors, std::plus()), std::plus());
    }
    for (; tap < count; ++tap) total += (*this)[tap];
    return total;
  }

  Real greatest() const {
    auto larger = [](Vector<Real> a, Vector<Real> b) { return maximum(a, b); };
    if (step == 1 && count >= kStep) {
      return fold_lanes(larger(fold_vectors(0, count / kStep, larger), load_pixels<Real>(taps + count - kStep)),
                        larger);
    }
    Real best = (*this)[0];
    for (int32_t tap = 1; tap < count; ++tap) best = beats((*this)[tap], best) ? (*this)[tap] : best;
    return best;
  }

  // The first tap that holds the maximum.
  int32_t find(Real best) const {
    int32_t tap = 0;
    for (; step == 1 && best == best && tap + kStep <= count; tap += kStep) {
      const int smaller = std::countr_one(greater_lanes(splat(best), load_pixels<Real>(taps + tap)));
      if (smaller < kStep) return tap + smaller;
    }
    while (tap < count - 1 && beats(best, (*this)[tap])) ++tap;
    return tap;
  }

  // In two chains. There must be at least one vector.
  template <class Combine>
  [[gnu::always_inline]] Vector<Real> fold_vectors(int32_t tap, int32_t vectors, Combine combine) const {
    const Pixel *at = taps + tap, *last = at + (vectors - 1) * kStep;
    Vector<Real> a = load_pixels<Real>(last);
    if (at == last) return a;
    Vector<Real> b = load_pixels<Real>(at);
    for (at += kStep; at + kStep < last; at += 2 * kStep) {
      __builtin_prefetch(at + 2048 / sizeof(Pixel));
      a = combine(load_pixels<Real>(at), a);
      b = combine(load_pixels<Real>(at + kStep), b);
    }
    return combine(at < last ? combine(load_pixels<Real>(at), a) : a, b);
  }
};

template <Task kTask, class Real>
class TapsInLanes : public FirstPass<Real> {
 public:
  using FirstPass<Real>::FirstPass;

 private:
  using FirstPass<Real>::problem_, FirstPass<Real>::tile_, FirstPass<Real>::pitch_;

  int64_t plan(const Tile& tile) override {
    if (kTask != Task::kSpread) table_.fill(problem_, tile, 2);
    return round_up<int64_t>(tile.results[2].size() * problem_.channels, kLanes<Real>);
  }

  void fold(RowList rows, Coded<Real> to) override {
    for (const char* row : rows) {
      visit_source<kTask, Real>(problem_, [&]<class Pixel>(Pixel) {
        if constexpr (kTask == Task::kSpread) {
          spread_row(reinterpret_cast<const Pixel*>(row), to.values);
        } else {
          fold_row(reinterpret_cast<const Pixel*>(row), to);
        }
      });
      to = to + pitch_;
    }
  }

  template <class Pixel>
  [[gnu::noinline]] void fold_row(const Pixel* row, Coded<Real> to) {
    const Axis& axis = this->axis_;
    const int64_t channels = problem_.channels;
    // A copy of one channel has its taps side by side, which pays if the windows read most of it.
    const bool copies = channels > 1 && axis.dilation == 1 && axis.taps >= greater(axis.pace(1) / 2, 2 * kLanes<Real>);
    if (copies) channel_.resize(tile_->sources[2].size());
    for (int64_t channel = 0; channel < channels; ++channel) {
      if (!copies) {
        fold_channel(row + channel, channels, to + channel);
        continue;
      }
      const Pixel* cell = row + channel;
      for (Real& copy : channel_) copy = to_real<Real>(*std::exchange(cell, cell + channels));
      fold_channel(channel_.data(), 1, to + channel);
    }
  }

  // Its cells are `step` apart.
  template <class Pixel>
  void fold_channel(const Pixel* cells, int64_t step, Coded<Real> to) const {
    int64_t at = 0;
    for (const Taps<Real>& taps : table_.taps) {
      const Series<Pixel> series{cells + taps.first * step, taps.count, table_.step * step};
      if constexpr (kTask == Task::kAverage) {
        to.values[at] = series.sum() * taps.scale;
      } else {
        to.values[at] = series.greatest();
      }
      if constexpr (kTask == Task::kArgMax) to.codes[at] = taps.code + series.find(to.values[at]) * table_.code_step;
      at += problem_.channels;
    }
  }

  template <class Pixel>
  [[gnu::noinline]] void spread_row(const Pixel* row, Real* __restrict sums) const {
    const Axis axis = this->axis_;
    const Range windows = tile_->sources[2], cells = tile_->results[2];
    const int64_t channels = problem_.channels, step = axis.dilation * channels;
    std::fill_n(sums, pitch_, 0);
    for (int32_t window = windows.begin; window < windows.end; ++window, row += channels) {
      const Span span = axis.taps_within(window, cells);
      for (int64_t channel = 0; span.count && channel < channels; ++channel) {
        const Real value = to_real<Real>(row[channel]) * axis.share<Real>(window);
        Real* first = sums + (span.first - cells.begin) * channels + channel;
        int32_t tap = 0;
        for (; step == 1 && tap + kLanes<Real> <= span.count; tap += kLanes<Real>)
          store(first + tap, load(first + tap) + value);
        for (; tap < span.count; ++tap) first[tap * step] += value;
      }
    }
  }

  TapTable<kTask, Real> table_;
  std::vector<Real> channel_;
};

}  // namespace jaxops::cpu::JAXOPS_ISA
