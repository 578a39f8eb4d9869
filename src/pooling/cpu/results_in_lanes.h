// The first pass for few channels: the lanes of a vector hold neighbouring results.
//
// Rows are copied into padded lines. Unless the stride is 1, their pixels are then dealt into planes, so that each tap
// finds the pixels for neighbouring results side by side.
#pragma once

#include "pooling/cpu/first_pass.h"

namespace jaxops::cpu::JAXOPS_ISA {

template <Task kTask, class Real>
class ResultsInLanes : public FirstPass<Real> {
 public:
  explicit ResultsInLanes(const PoolProblem& problem) : FirstPass<Real>(problem), channels_(problem.channels) {}

  // The rows may be anywhere.
  [[gnu::noinline]] void fold(RowList rows, Coded<Real> to, Prefetcher prefetcher) {
    const int64_t count = rows.size(), plane = count * pitch_;
    prefetcher.spread_over(2 * count);  // Half here, and half while folding.
    copy_lines(rows, prefetcher);
    const Real* staged = planes_ ? deal(count) : lines_;
    const int64_t plane_pitch = planes_ ? plane + kStep : odd_lines_ - lines_;
    table_.offsets.resize(shifts_.size());
    for (size_t tap = 0; tap < shifts_.size(); ++tap) {
      table_.offsets[tap] = shifts_[tap].plane * plane_pitch + shifts_[tap].pixels * channels_;
    }
    fold_taps<Source::kStaged>(table_, {0, 1}, Sources<const Real, Real>{{staged}}, plane, to, prefetcher);

    for (int64_t row = 0; row < plane; row += pitch_) {
      // Padding ties with a window of -inf alone.
      for (size_t i = 0; kTask == Task::kArgMax && i < least_codes_.size(); ++i) {
        to.codes[row + i] = greater(to.codes[row + i], least_codes_[i]);
      }
      for (size_t i = 0; kTask == Task::kAverage && i < shares_.size(); ++i) to.values[row + i] *= shares_[i];
    }
  }

 private:
  using FirstPass<Real>::problem_, FirstPass<Real>::axis_, FirstPass<Real>::pitch_;
  static constexpr int kStep = kLanes<Real>;
  static constexpr bool kAdjoint = is_adjoint(kTask);

  int64_t plan(const Tile& tile) override {
    if (std::exchange(results_, tile.results[2]) == tile.results[2]) return pitch_;
    sources_ = tile.sources[2];
    padded_rows_ = 0;
    shifts_.clear();
    axis_.is_adaptive || (kAdjoint && axis_.pace(1) > 1) ? plan_by_spans() : plan_by_stride();
    table_.code_step = problem_.code_step(2);
    const bool is_even = axis_.even_share != 0;
    auto share = [&](int32_t window) { return axis_.template share<Real>(window); };
    table_.taps.assign(1, {0, static_cast<int32_t>(shifts_.size()), 0, is_even ? share(0) : 1});

    auto tabulate = [&](auto& values, Range positions, auto value_at) {
      values.resize(positions.size() * channels_);
      for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = value_at(positions.begin + i / channels_);
    };
    if (kTask == Task::kSpread) tabulate(shares_, sources_, share);
    if (kTask == Task::kAverage && !is_even) tabulate(shares_, results_, share);
    if (kTask == Task::kArgMax) {
      Range padded{results_.begin, results_.begin};
      while (padded.end < results_.end && axis_.start(padded.end) < 0) ++padded.end;
      tabulate(least_codes_, padded,
               [&](int32_t i) { return axis_.tap(i, axis_.span(i, false).first) * table_.code_step; });
    }
    return round_up<int64_t>(entries_ * channels_, kStep);
  }

  void fold(RowList rows, Coded<Real> to) override {
    const int64_t row_bytes = this->row_bytes_, run = sources_.size() * this->pixel_bytes_;
    fold(rows, to, Prefetcher(row_bytes, run, row_bytes, rows.size()).from(rows.back()));
  }

  struct Shift {
    int32_t plane, pixels;
  };

  // Taps that are a whole number of strides apart share a plane.
  void plan_by_stride() {
    const int32_t stride = axis_.pace(1), reach = (axis_.taps - 1) * axis_.dilation;
    lead_ = sources_.begin - (kAdjoint ? results_.begin + axis_.low - reach : axis_.start(results_.begin));
    for (int32_t tap = 0; tap < axis_.taps; ++tap) {
      shifts_.push_back({tap % axis_.tap_period, tap / axis_.tap_period * axis_.period});
    }
    entries_ = results_.size() + shifts_.back().pixels;
    is_split_ = stride == 2 && channels_ == 1 && axis_.dilation == 1;
    planes_ = stride == 1 || is_split_ ? 0 : lesser(axis_.taps, axis_.tap_period);
    line_pitch_ = round_up<int64_t>(entries_ * channels_, kStep);
    if (!planes_) return;
    const int32_t blank = greater((results_.size() - 1) * stride + reach + 1, lead_ + sources_.size());
    line_pitch_ = (blank + 1) * channels_;
    if (const std::pair shape(entries_, blank); std::exchange(picked_for_, shape) == shape) return;
    picks_.resize(planes_ * entries_);
    for (int64_t plane = 0, *pick = picks_.data(); plane < planes_; ++plane) {
      for (int64_t i = 0; i < entries_; ++i)
        *pick++ = lesser<int64_t>(i * stride + plane * axis_.dilation, blank) * channels_;
    }
  }

  // Each tap has its own plane.
  void plan_by_spans() {
    lead_ = 0;
    entries_ = results_.size();
    const int32_t blank = sources_.size();
    line_pitch_ = (blank + 1) * channels_;
    planes_ = axis_.most_sources(kAdjoint);
    for (int32_t tap = 0; tap < planes_; ++tap) shifts_.push_back({tap, 0});
    picks_.resize(planes_ * entries_);
    for (int32_t i = 0; i < entries_; ++i) {
      const Span span = axis_.span(results_.begin + i, kAdjoint);
      for (int32_t tap = 0; tap < planes_; ++tap) {
        const int32_t source = span.first - sources_.begin + tap * axis_.step(kAdjoint);
        picks_[tap * entries_ + i] = (tap < span.count ? source : blank) * channels_;
      }
    }
  }

  // With a line to spare, which taps past the last row's results read.
  void copy_lines(RowList rows, Prefetcher& prefetcher) {
    if (padded_rows_ <= std::ssize(rows)) {
      padded_rows_ = rows.size() + 1;
      const int64_t size = padded_rows_ * line_pitch_ + kStep;
      lines_ = line_buffer_.resize(size << is_split_, false).values;
      odd_lines_ = lines_ + size;
      std::fill_n(lines_, size << is_split_, kNeutral<kTask, Real>);
    }
    const int64_t count = sources_.size() * channels_, pitch = line_pitch_;
    Real* firsts = !is_split_ ? lines_ + lead_ * channels_ : (lead_ % 2 ? odd_lines_ : lines_) + lead_ / 2;
    Real* seconds = (lead_ % 2 ? lines_ : odd_lines_) + (lead_ + 1) / 2;
    visit_source<kTask, Real>(problem_, [&]<class Pixel>(Pixel) {
      for (size_t i = 0; i < rows.size(); ++i) {
        prefetcher.step();
        const Pixel* row = reinterpret_cast<const Pixel*>(rows[i]);
        !kAdjoint&& is_split_ ? split(row, count, firsts + i * pitch, seconds + i * pitch)
                              : copy(row, count, firsts + i * pitch);
      }
    });
  }

  template <class Pixel>
  void copy(const Pixel* row, int64_t count, Real* line) const {
    const Real* shares = shares_.data();
    for_each_vector<kStep>(
        count,
        [&](int64_t i) {
          store(line + i, load_pixels<Real>(row + i) * (kAdjoint ? load(shares + i) : splat<Real>(1)));
        },
        [&](int64_t i) { line[i] = to_real<Real>(row[i]) * (kAdjoint ? shares[i] : 1); });
  }

  template <class Pixel>
  static void split(const Pixel* row, int64_t count, Real* firsts, Real* seconds) {
    for_each_vector<kStep>(
        count / 2,
        [&](int64_t i) {
          const Vector<Real> a = load_pixels<Real>(row + 2 * i), b = load_pixels<Real>(row + 2 * i + kStep);
          store(firsts + i, every_other<0>(a, b));
          store(seconds + i, every_other<1>(a, b));
        },
        [&](int64_t i) { firsts[i] = to_real<Real>(row[2 * i]), seconds[i] = to_real<Real>(row[2 * i + 1]); });
    if (count % 2) firsts[count / 2] = to_real<Real>(row[count - 1]);
  }

  const Real* deal(int64_t rows) {
    const int64_t plane = rows * pitch_ + kStep;
    const Real* __restrict lines = lines_;
    Real* __restrict planes = plane_buffer_.resize(planes_ * plane + pitch_, false).values;
    const int64_t channels = channels_, entries = entries_;
    for (int32_t p = 0; p < planes_; ++p) {
      const int64_t* picks = picks_.data() + p * entries;
      for (int64_t row = 0; row < rows; ++row) {
        const Real* line = lines + row * line_pitch_;
        Real* to = planes + p * plane + row * pitch_;
        if (channels == 1) {
#pragma GCC unroll 4
          for (int64_t i = 0; i < entries; ++i) to[i] = line[picks[i]];
        } else if (channels * sizeof(Real) <= 16) {  // The next pixel overwrites what this one copies too much.
#pragma GCC unroll 4
          for (int64_t i = 0; i < entries; ++i) std::memcpy(to + i * channels, line + picks[i], 16);
        } else {
#pragma GCC unroll 4
          for (int64_t i = 0; i < entries; ++i) store(to + i * channels, load(line + picks[i]));
        }
      }
    }
    return planes;
  }

  const int64_t channels_;
  Range results_ = {}, sources_;
  int32_t lead_;                                 // Pixels of padding at the start of a line.
  int32_t planes_;                               // None means that the taps read the lines.
  int64_t entries_;                              // Pixels in a row of a plane.
  int64_t line_pitch_;                           // In values. The planes have the pitch of the results.
  std::vector<Shift> shifts_;                    // Where each tap reads.
  std::vector<int64_t> picks_;                   // For each entry of each plane, an offset in the line.
  std::pair<int64_t, int32_t> picked_for_ = {};  // With a fixed stride, tiles of one size share those.
  std::vector<Real> shares_;                     // For each value, of the sources or of the results.
  std::vector<CodeOf<Real>> least_codes_;
  TapTable<kTask, Real> table_;
  Buffer<Real> line_buffer_, plane_buffer_;
  Real *lines_, *odd_lines_;
  bool is_split_ = false;  // Whether the even and the odd pixels get lines of their own, which serve as planes.
  int64_t padded_rows_;
};

}  // namespace jaxops::cpu::JAXOPS_ISA
