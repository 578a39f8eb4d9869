// The first pass over a tile: along its rows. The three ways differ in what the lanes of a vector hold.
#pragma once

#include <span>

#include "pooling/cpu/taps.h"

namespace jaxops::cpu::JAXOPS_ISA {

template <Task kTask, class Pixel>
class Across {
 public:
  using Real = RealOf<Pixel>;

  explicit Across(const PoolProblem& problem) : problem_(problem) {}

  // How many rows a call should get, of those that a tile has.
  static int64_t rows_at_once(const PoolProblem& problem, int64_t rows) {
    if (problem.channels >= kStep || is_long(problem)) return 1;
    return kStep * lesser(ceil_div<int64_t>(4, problem.channels), ceil_div<int64_t>(rows, kStep));
  }

  void start(const Tile& tile) {
    table_.fill(problem_.axes[2], tile.results[2], tile.sources[2], 1);
    channels_ = tile.channels.size();
    source_values_ = tile.sources[2].size() * channels_;
    results_ = {0, tile.results[2].size()};
  }

  // Writes a row of `to` for each of `rows`, `pitch` values apart.
  void operator()(std::span<const Pixel* const> rows, Coded<Real> to, int64_t pitch) {
    if (channels_ >= kStep) {
      fold_taps<false>(table_, results_, Source{rows[0]}, problem_.channels, channels_, to);
    } else if (is_long(problem_)) {
      for (int32_t i = 0; i < results_.end; ++i) with_taps_in_lanes(rows[0], table_.taps[i], to + i * channels_);
    } else {
      with_rows_in_lanes(rows, to, pitch);
    }
  }

 private:
  using Source = Coded<const Pixel, Real>;
  static constexpr int kStep = kLanes<Real>;
  static constexpr bool kCoded = has_codes(kTask);

  static bool is_long(const PoolProblem& problem) {
    const Axis& axis = problem.axes[2];
    return (axis.taps - 1) * axis.dilation >= kMaxShortTaps;
  }

  void with_rows_in_lanes(std::span<const Pixel* const> rows, Coded<Real> to, int64_t pitch) {
    const int64_t lanes = rows.size(), result_values = results_.end * channels_;
    const Coded<Real> sources = transposed_sources_.resize(round_up<int64_t>(source_values_, kStep) * lanes, false);
    const Coded<Real> results = transposed_results_.resize(round_up<int64_t>(result_values, kStep) * lanes, kCoded);
    const int64_t plane = is_adjoint(kTask) ? problem_.windows() : problem_.cells();
    const Pixel* end = static_cast<const Pixel*>(problem_.source) + problem_.planes * plane * channels_;

    for (int64_t row = 0; row < lanes; row += kStep) {
      const Pixel* const* square = &rows[row];
      const int64_t ahead = lanes * (square[1] - square[0]);
      int64_t at = 0;
      // A vector may run into the next row, but not past the array.
      for (; at < source_values_ && square[kStep - 1] + at + kStep <= end; at += kStep) {
        transpose_square<Real>(
            [&](int i) {
              __builtin_prefetch(square[i] + at + ahead, 0, 2);
              return load_pixels<Real>(square[i] + at);
            },
            sources.values + at * lanes + row, lanes);
      }
      for (; at < source_values_; ++at) {
        for (int i = 0; i < kStep; ++i) sources.values[at * lanes + row + i] = to_real<Real>(square[i][at]);
      }
    }
    fold_taps<false>(table_, results_, Coded<const Real, Real>{sources.values}, channels_ * lanes, channels_ * lanes,
                     results);
    auto transpose_back = [&]<class T>(const T* from, T* rows_out) {
      for (int64_t row = 0; row < lanes; row += kStep) {
        for (int64_t at = 0; at < result_values; at += kStep) {
          transpose_square<T>([&](int i) { return load(from + (at + i) * lanes + row); }, rows_out + row * pitch + at,
                              pitch);
        }
      }
    };
    transpose_back(results.values, to.values);
    if (kCoded) transpose_back(results.codes, to.codes);
  }

  template <class T, class Read>
  [[gnu::always_inline]] static void transpose_square(Read read, T* to, int64_t pitch) {
    Vector<T> square[kStep];
#pragma GCC unroll 16
    for (int i = 0; i < kStep; ++i) square[i] = read(i);
    transpose<T>(square, square);
#pragma GCC unroll 16
    for (int i = 0; i < kStep; ++i) store(to + i * pitch, square[i]);
  }

  // Cuts the window into rows of kStep pixels, and folds those down a block at a time. That keeps long sums exact too.
  void with_taps_in_lanes(const Pixel* row, Taps<Real> taps, Coded<Real> to) {
    constexpr int32_t kBlockRows = 256;
    const int64_t length = kStep * channels_;
    const Coded<Real> columns = transposed_results_.resize(length, kCoded);
    double totals[kStep];
    std::fill_n(totals, kStep, is_maximum(kTask) ? -kInfinity<double> : 0);
    if (kCoded) std::fill_n(to.codes, channels_, taps.code);
    auto add = [&](int channel, Real value, int32_t tap) {
      double& total = totals[channel];
      if constexpr (!is_maximum(kTask)) {
        total += value;
      } else if (beats<double>(value, total)) {
        total = value;
        if (kCoded) to.codes[channel] = taps.code + tap;
      } else if (kCoded && !beats<double>(total, value)) {
        to.codes[channel] = lesser<int32_t>(to.codes[channel], taps.code + tap);
      }
    };

    int32_t tap = 0;
    block_.step = block_.code_step = 1;
    while (kTask != Task::kSpread && table_.step == 1 && taps.count - tap >= kStep) {
      block_.taps = {{.first = 0, .count = lesser((taps.count - tap) / kStep, kBlockRows), .code = 0, .scale = 1}};
      fold_taps<false>(block_, {0, 1}, Source{row + (taps.first + tap) * channels_}, length, length, columns);
      for (int lane = 0, i = 0; lane < kStep; ++lane) {
        for (int channel = 0; channel < channels_; ++channel, ++i) {
          add(channel, columns.values[i], kCoded ? tap + columns.codes[i] * kStep + lane : 0);
        }
      }
      tap += block_.taps[0].count * kStep;
    }
    for (; tap < taps.count; ++tap) {
      const int64_t source = taps.first + int64_t{tap} * table_.step;
      const Real weight = kTask == Task::kSpread ? table_.weights[source] : 1;
      for (int channel = 0; channel < channels_; ++channel) {
        add(channel, to_real<Real>(row[source * channels_ + channel]) * weight, tap);
      }
    }
    for (int i = 0; i < channels_; ++i) to.values[i] = kTask == Task::kAverage ? totals[i] * taps.scale : totals[i];
  }

  const PoolProblem& problem_;
  TapTable<kTask, Real> table_, block_;
  Buffer<Real> transposed_sources_, transposed_results_;
  int64_t channels_, source_values_;
  Range results_;
};

}  // namespace jaxops::cpu::JAXOPS_ISA
