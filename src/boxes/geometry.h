// IoU, the overlap test of NMS, which every device must decide alike, and cheap bounds on it.
#pragma once

#include "common/floats.h"

namespace jaxops {

// T is a float type, or a SIMD vector of one.
template <class T>
struct alignas(sizeof(T) > 16 ? sizeof(T) : 16) Box {
  T x1, y1, x2, y2;
};

// max(x, 0), where subnormals and NaN count as zero.
template <class Real>
JAXOPS_SHARED Real positive(Real x) {
  return x >= kSmallestNormal<Real> ? x : 0;
}

template <class Real>
JAXOPS_SHARED Real area(const Box<Real>& box) {
  return positive(positive(box.x2 - box.x1) * positive(box.y2 - box.y1));
}

// For a box that is known to be neither inverted nor too small.
template <class T>
JAXOPS_SHARED T plain_area(const Box<T>& box) {
  return (box.x2 - box.x1) * (box.y2 - box.y1);
}

// Of boxes without NaN.
template <class T>
JAXOPS_SHARED Box<T> intersection(const Box<T>& a, const Box<T>& b) {
#ifdef __CUDA_ARCH__  // Half the instructions.
  return {fmax(a.x1, b.x1), fmax(a.y1, b.y1), fmin(a.x2, b.x2), fmin(a.y2, b.y2)};
#else
  return {greater(a.x1, b.x1), greater(a.y1, b.y1), lesser(a.x2, b.x2), lesser(a.y2, b.y2)};
#endif
}

// Of prepared boxes, of which one at least is not inert.
template <class T>
JAXOPS_SHARED T iou(const Box<T>& a, const Box<T>& b) {
  const Box<T> both = intersection(a, b);
  const T common = greater(both.x2 - both.x1, T{}) * greater(both.y2 - both.y1, T{});
  return common / (plain_area(a) + plain_area(b) - common);
}

// An inert box neither removes nor is removed. This makes all such boxes zero.
template <class Real>
JAXOPS_SHARED Box<Real> prepared(const Box<Real>& raw, bool may_overlap = true) {
  Box<Real> box{flush(raw.x1), flush(raw.y1), flush(raw.x2), flush(raw.y2)};
  Real size = area(box);
  bool active = may_overlap & (size > 0) & (size < kInfinity<Real>);
  return {active ? box.x1 : 0, active ? box.y1 : 0, active ? box.x2 : 0, active ? box.y2 : 0};
}

template <class Real>
JAXOPS_SHARED bool is_inert(const Box<Real>& box) {
  return box.x1 == box.x2;
}

// An IoU threshold t, and what follows for any two boxes whose IoU exceeds it:
//  - their intersection is more than t / (1 + t) of the sum of their areas;
//  - the same holds for lengths on each axis, so their cores, inset by that share of each side, overlap;
//  - their sides differ by a factor of less than 1 / t.
template <class Real>
struct OverlapRule {
  // Loosens each bound by more than rounding can add to a computed IoU.
  static constexpr Real kMargin = 0x1p-18;

  Real threshold;
  Real least_ratio;  // Just under t.
  Real least_share;  // Just under t / (1 + t).
  Real sure_share;   // Just over it, and too large for a quotient to underflow.

  // No IoU exceeds 1, so NaN, which becomes 1, removes nothing.
  static JAXOPS_SHARED OverlapRule above(Real raw_threshold) {
    Real t = positive(lesser(raw_threshold, Real{1}));
    Real ratio = positive(t * (1 - kMargin));
    return {t, ratio, ratio / (1 + t), greater(t * (1 + kMargin) / (1 + t), Real{0x1p-100})};
  }

  JAXOPS_SHARED Box<Real> prepare(const Box<Real>& raw) const { return prepared(raw, threshold < 1); }

  // Whether two prepared boxes' IoU exceeds the threshold. Only a close call needs the division that defines it.
  JAXOPS_SHARED bool removes(const Box<Real>& a, const Box<Real>& b) const {
    Real common = area(intersection(a, b)), areas = plain_area(a) + plain_area(b);
    bool surely = common > sure_share * areas;
    if (surely | (common <= least_share * areas)) [[likely]]
      return surely;
    return positive(iou(a, b)) > threshold;
  }

  // Rounding is monotonic, so computed cores at least touch wherever the true ones overlap.
  JAXOPS_SHARED Box<Real> core(const Box<Real>& box) const {
    Real dx = positive(least_share * (box.x2 - box.x1)), dy = positive(least_share * (box.y2 - box.y1));
    return {box.x1 + dx, box.y1 + dy, box.x2 - dx, box.y2 - dy};
  }
};

}  // namespace jaxops
