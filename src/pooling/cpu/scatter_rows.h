// Adds a row of windows to the cells that their codes name.
//
// One value at a time costs the same for any window, but is slow where neighbours often name the same cell. So with few
// taps, each is instead offered a whole vector, of channels or of neighbouring cells.
#pragma once

#include <vector>

#include "pooling/cpu/rows.h"

namespace jaxops::cpu::JAXOPS_ISA {

// A tile's sums are dense, and it must be whole along every spatial axis but the first. A cell outside the tile is then
// outside its sums.
template <class Pixel, class Code>
class RowScatter {
 public:
  using Real = RealOf<Pixel>;

  explicit RowScatter(const PoolProblem& problem)
      : problem_(problem),
        axis_(problem.axes[2]),
        tap_count_(sizeof(Code) == 1 ? problem.code_step(2) * axis_.taps : 0) {
    const bool has_few_taps =
        sizeof(Code) == 1 && tap_count_ <= (axis_.pace(1) == 1 && problem.channels >= kStep ? 2 : 4) * kStep;
    const bool has_short_stride =
        axis_.pace(1) == 1 || (axis_.pace(1) == 2 && problem.channels == 1 && axis_.dilation == 1);
    offers_channels_ = has_few_taps && problem.channels >= kStep;
    offers_cells_ = has_few_taps && problem.channels < kStep && has_short_stride && !axis_.is_adaptive &&
                    axis_.dilation < axis_.cells;
  }

  void start(const Tile& tile) {
    std::copy_n(tile.results, 3, cells_);
    pitches_[2] = tile.channels.size();
    for (int i = 1; i >= 0; --i) pitches_[i] = pitches_[i + 1] * cells_[i + 1].size();
    size_ = pitches_[0] * cells_[0].size();
    if (const std::pair key(cells_[2], pitches_[2]); std::exchange(planned_for_, key) == key) return;

    windows_ = tile.sources[2];
    spare_.assign(pitches_[2], 0);
    starts_.clear();
    for (int32_t x = windows_.begin; x < windows_.end; ++x) starts_.push_back(start_of(2, x));
    std::fill_n(taps_, std::size(taps_), kFarAway);
    const Axis* axes = problem_.axes;
    for (int code = 0; code < tap_count_; ++code) {
      taps_[code] = distance(0, code % axes[0].taps) + distance(1, code / axes[0].taps % axes[1].taps) +
                    distance(2, code / problem_.code_step(2));
    }
    reach_ = pitches_[1] + distance(0, axes[0].taps - 1) + distance(1, axes[1].taps - 1);
    if (offers_cells_) plan_line();
  }

  int64_t size() const { return size_; }
  int64_t start_of(int axis, int32_t window) const {
    return (problem_.axes[axis].start(window) - cells_[axis].begin) * pitches_[axis];
  }
  int64_t reach() const { return reach_; }  // From a row's start to the end of the cells that it can name.

  // `offset` is the row's in the source, and `start` in the sums.
  void add(int64_t offset, int64_t start, Real* sums, const Prefetcher& prefetcher) {
    const Row row{static_cast<const Pixel*>(problem_.source) + offset,
                  static_cast<const Code*>(problem_.codes) + offset, start, sums};
    if constexpr (sizeof(Code) == 1) {
      if (offers_cells_) return offer_cells(row, prefetcher);
    }
    add_pixels(row, prefetcher);
  }

 private:
  static constexpr int kStep = kLanes<Real>;
  static constexpr int64_t kFarAway = int64_t{1} << 62;

  struct Row {
    const Pixel* values;
    const Code* codes;
    int64_t start;
    Real* sums;
  };

  int64_t distance(int axis, int32_t taps) const { return taps * problem_.axes[axis].dilation * pitches_[axis]; }

  [[gnu::noinline]] void add_pixels(Row row, Prefetcher prefetcher) {
    const uint64_t size = size_;
    Real* const spare = spare_.data();
    const int64_t channels = pitches_[2], tap_pitch = distance(2, 1), windows = starts_.size(),
                  *starts = starts_.data();
    auto cell = [&](uint64_t at) {
      uintptr_t inside = reinterpret_cast<uintptr_t>(row.sums) + at * sizeof(Real);
      asm("" : "+r"(inside));  // Keeps the compiler from branching, which the codes would defeat.
      return at < size ? reinterpret_cast<Real*>(inside) : spare;
    };
    auto add_value = [&](int64_t start, int64_t i) {
      const Code code = row.codes[i];
      const int64_t tap = sizeof(Code) == 1 ? taps_[code] : code == kNoCode<Code> ? kFarAway : code * tap_pitch;
      *cell(start + tap) += to_real<Real>(row.values[i]);
    };
    if (problem_.channels == 1) {
      for (int64_t x = 0; x < windows; ++x) add_value(row.start + starts[x], x);
      return;
    }

    prefetcher.spread_over(windows);
    const int64_t in_vectors = offers_channels_ ? channels / kStep * kStep : 0;
    for (int64_t x = 0; x < windows; ++x, row.values += problem_.channels, row.codes += problem_.channels) {
      prefetcher.step();
      const int64_t start = row.start + starts[x];
      int64_t channel = 0;
      auto offer = [&]<int kVectors>(Constant<kVectors>) __attribute__((always_inline)) {
        for (; channel + kVectors * kStep <= in_vectors; channel += kVectors * kStep) {
          Vector<Real> values[kVectors], codes[kVectors], code = {};
#pragma GCC unroll 4
          for (int i = 0; i < kVectors; ++i) {
            values[i] = load_pixels<Real>(row.values + channel + i * kStep);
            codes[i] = load_pixels<Real>(row.codes + channel + i * kStep);
          }
          for (int tap = 0; tap < tap_count_; ++tap, code += 1) {
            Real* to = cell(start + taps_[tap]) + channel;
#pragma GCC unroll 4
            for (int i = 0; i < kVectors; ++i, to += kStep) store(to, load(to) + (codes[i] == code ? values[i] : 0));
          }
        }
      };
      if constexpr (sizeof(Code) == 1) {
        offer(Constant<4>{});
        offer(Constant<1>{});
      }
      for (; channel < channels; ++channel) add_value(start + channel, channel);
    }
  }

  // A line has an entry for each cell, and for padding, with the last window that starts there or before. Its code has
  // that distance taken off. Entries with no window have the value 0.
  void plan_line() {
    const int32_t stride = axis_.pace(1), margin = (axis_.taps - 1) * axis_.dilation + stride;
    lead_ = margin * pitches_[2];
    const int64_t length = round_up<int64_t>(2 * lead_ + pitches_[1] + 4 * kStep, kStep);
    line_.assign(2 * length, 0);
  }

  [[gnu::noinline]] void offer_cells(Row row, Prefetcher prefetcher) {
    const int64_t count = windows_.size() * pitches_[2], width = pitches_[1];
    if (!count) return;
    const int stride = axis_.pace(1), rows = problem_.code_step(2);
    Real *values = line_.data() + lead_, *codes = values + line_.size() / 2;
    auto stage = [&](const auto* from, Real* to, Real shift) {
      for_each_vector<kStep>(
          count,
          [&](int64_t i) {
            const Vector<Real> vector = load_pixels<Real>(from + i);
            if (stride == 1) return store(to + i, vector);
            const auto [first, second] = interleave(vector, vector - shift);
            store(to + 2 * i, first);
            store(to + 2 * i + kStep, second);
          },
          [&](int64_t i) {
            for (int phase = 0; phase < stride; ++phase)
              to[i * stride + phase] = to_real<Real>(from[i]) - phase * shift;
          });
    };
    stage(row.values, values + starts_[0], 0);
    stage(row.codes, codes + starts_[0], rows);

    prefetcher.spread_over(rows * ceil_div<int64_t>(width, 4 * kStep));
    const int64_t step = distance(2, stride), steps = ceil_div(axis_.taps, stride);
    const Vector<Real> code_step = splat<Real>(rows * stride);
    for (int first_code = 0; first_code < rows; ++first_code) {
      const uint64_t start = row.start + taps_[first_code];
      if (start >= static_cast<uint64_t>(size_)) continue;
      Real* cells = row.sums + start;
      for (int64_t at = 0; at < width; at += 4 * kStep) {
        prefetcher.step();
        Vector<Real> totals[4] = {}, code = splat<Real>(first_code);
        for (int64_t i = 0, from = at; i < steps; ++i, from -= step, code += code_step) {
#pragma GCC unroll 4
          for (int j = 0; j < 4; ++j)
            totals[j] += load(codes + from + j * kStep) == code ? load(values + from + j * kStep) : 0;
        }
#pragma GCC unroll 4
        for (int j = 0; j < 4; ++j) {
          Real* to = cells + at + j * kStep;
          const int64_t left = width - at - j * kStep;
          if (left >= kStep) {
            store(to, load(to) + totals[j]);
          } else if (left > 0) {
            Real last[kStep];
            store(last, totals[j]);
            for (int i = 0; i < left; ++i) to[i] += last[i];
          }
        }
      }
    }
  }

  const PoolProblem& problem_;
  const Axis& axis_;
  const int tap_count_;
  bool offers_channels_, offers_cells_;
  Range cells_[3], windows_;
  int64_t pitches_[3], size_, reach_;  // Of the sums.
  std::pair<Range, int64_t> planned_for_ = {};
  std::vector<int64_t> starts_;  // Of the windows within a row.
  int64_t taps_[256];            // From a window's start to the cell that each code names.
  std::vector<Real> spare_;      // A pixel that takes what belongs to no cell of the tile.
  std::vector<Real> line_;       // Values, then codes.
  int64_t lead_;                 // Values before the first cell's.
};

}  // namespace jaxops::cpu::JAXOPS_ISA
