// Where a box samples its feature map. Each step is rounded as in torchvision, because two of them are discontinuous:
// the number of samples, and whether a sample is past the edge.
#pragma once

#include <cmath>

#include "boxes/roi_problem.h"

namespace jaxops {

// A box along one axis. A bin is the mean of its samples, and each sample lies between two cells.
template <class Real>
struct RoiAxis {
  Real start, bin_size;
  Real samples;    // In a bin. A huge box has more than any integer holds, and a faulty one none.
  int32_t cells;   // Of the feature map.
  int32_t useful;  // At least as many samples of a bin as can lie on it.

  static JAXOPS_SHARED RoiAxis of(const RoiProblem& problem, const RoiLevel& level, const Box<Real>& box, bool is_x) {
    const Real low = is_x ? box.x1 : box.y1, high = is_x ? box.x2 : box.y2, scale = level.scale.as<Real>();
    const int32_t bins = is_x ? problem.columns : problem.rows, cells = is_x ? level.width : level.height;
    const Real shift = problem.aligned ? 0.5 : 0;
    const Real start = rounded_product(low, scale) - shift, size = (rounded_product(high, scale) - shift) - start;
    const Real bin_size = greater(size, Real(!problem.aligned)) / bins;
    const Real samples = problem.sampling_ratio ? problem.sampling_ratio : std::ceil(bin_size);
    const bool is_sound = (low <= high) & (size < kInfinity<Real>)&(cells > 0);
    // Adaptive samples are more than half a cell apart.
    const int32_t useful = problem.sampling_ratio ? problem.sampling_ratio : 2 * cells + 8;
    return {start, bin_size, is_sound ? samples : 0, cells, useful};
  }

  JAXOPS_SHARED Real bin_start(int32_t bin) const { return start + rounded_product(Real(bin), bin_size); }
  JAXOPS_SHARED Real offset(Real sample) const { return (sample + Real{0.5}) * bin_size / samples; }

  // The first of the two cells at a position. One within a cell of the map counts as on its edge.
  JAXOPS_SHARED Real clamped(Real position) const { return clamp(position, Real{0}, Real(cells - 1)); }
};

template <class Real>
struct Roi {
  Box<Real> box;
  int level;

  static JAXOPS_SHARED Roi of(const RoiProblem& problem, const Box<Real>& box) {
    Roi roi{box, 0};
    JAXOPS_ROLLED
    for (int i = 1; i < problem.level_count; ++i) roi.level += area(box) >= problem.levels[i].least_area.as<Real>();
    return roi;
  }

  JAXOPS_SHARED RoiAxis<Real> axis(const RoiProblem& problem, bool is_x) const {
    return RoiAxis<Real>::of(problem, problem.levels[level], box, is_x);
  }
};

template <class Real>
struct Tap {
  int32_t cell;
  Real weight;
};

// The cells that a bin reads along one axis, ascending, each once with the weight of all its samples. A bin's weights
// are the products of those on its two axes, so n x n close samples cost about n x n reads rather than 4 n x n.
template <class Real>
class Taps {
 public:
  // It skips the samples that cannot reach `from`, so the weight of an earlier cell is incomplete.
  JAXOPS_SHARED Taps(const RoiAxis<Real>& axis, int32_t bin, int32_t from = 0)
      : axis_(axis), bin_start_(axis.bin_start(bin)), share_(1 / axis.samples) {
    const Real lowest = from - 1;
    if (bin_start_ < lowest && axis.samples > kFewSamples) {
      sample_ = greater(std::floor((lowest - bin_start_) / (axis.bin_size * share_)) - 2, Real{0});
    }
    left_ = clamp(axis.samples - sample_, Real{0}, Real(axis.useful));
    while (left_ > 0 && bin_start_ + axis.offset(sample_) < lowest) ++sample_, --left_;
    advance();
  }

  JAXOPS_SHARED bool done() const { return (ahead_ == kNone) & (carried_ == 0); }

  JAXOPS_SHARED Tap<Real> next() {
    cell_ = carried_ == 0 ? ahead_ : cell_ + 1;
    Real weight = carried_;
    for (carried_ = 0; ahead_ == cell_; advance()) weight += 1 - fraction_, carried_ += fraction_;
    return {cell_, weight * share_};
  }

 private:
  static constexpr int32_t kFewSamples = 4, kNone = -1;

  JAXOPS_SHARED void advance() {
    const Real position = bin_start_ + axis_.offset(sample_++), inside = axis_.clamped(position);
    ahead_ = ((left_-- > 0) & (position <= axis_.cells)) ? static_cast<int32_t>(inside) : kNone;
    fraction_ = inside - std::floor(inside);
  }

  RoiAxis<Real> axis_;
  Real bin_start_, share_, sample_ = 0;
  int32_t left_;
  int32_t ahead_;  // The first cell of the next sample, which gives `fraction_` of its weight to the second.
  Real fraction_;
  int32_t cell_ = 0;
  Real carried_ = 0;  // What earlier samples gave the cell after `cell_`.
};

}  // namespace jaxops
