// Resampling along one axis: which source pixels each result pixel reads, and with what weights.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/portable.h"

namespace jaxops {

// Each value is the filter's radius.
enum class Filter : int32_t { kNearest, kLinear, kCubic, kLanczos3 };

struct Interval {
  int32_t first, count;

  JAXOPS_SHARED int32_t end() const { return first + count; }
  JAXOPS_SHARED bool contains(int32_t i) const {
    return static_cast<uint32_t>(i - first) < static_cast<uint32_t>(count);
  }

  JAXOPS_SHARED Interval operator&(Interval other) const {
    int32_t start = greater(first, other.first);
    return {start, greater(lesser(end(), other.end()) - start, 0)};
  }
};

// Maps `source` onto `result`. Its adjoint, which carries gradients back, is a map of the same kind.
//
// Pixel centres are compared as integers, on a scale where the axis is 2 * source.count * result.count long. In
// float32 they would be off by a thousandth of a pixel across an 8K image.
struct Scaling {
  Interval source, result;
  Filter filter;
  bool antialias, mirrored, adjoint;

  // The map that this one is the adjoint of.
  JAXOPS_SHARED Scaling forward() const { return {result, source, filter, antialias, false, false}; }

  // The source pixels that a result pixel reads. Both count from the start of their interval.
  JAXOPS_SHARED Interval window(int32_t pixel) const {
    int64_t centre = centre_of(pixel) + result.count, spacing = 2 * result.count;
    // "nearest" breaks ties to the right, which the adjoint sees from the other side.
    bool nearest = is_nearest(), ties_right = !adjoint || mirrored;
    int64_t first = greater<int64_t>(centre - reach() - (nearest && !ties_right), 0) / spacing;
    int64_t end = lesser<int64_t>((centre + reach() - !(nearest && ties_right)) / spacing, source.count);
    return {static_cast<int32_t>(first), static_cast<int32_t>(end - first)};
  }

  // No window is longer.
  JAXOPS_SHARED int32_t max_taps() const {
    if (!source.count || !result.count) return 0;
    // Shrinking by an odd factor puts a source pixel on each end of the filter, where it is zero.
    bool ends_on_pixels = !is_nearest() && source.count % (2 * result.count) == result.count;
    return lesser(ceil_div(reach(), result.count) - ends_on_pixels, source.count);
  }

  // Before the weights of each forward window are scaled to a sum of 1.
  template <class Real>
  JAXOPS_SHARED Real weight(int32_t pixel, int32_t source_pixel) const {
    if (is_nearest()) return 1;
    int32_t distance = static_cast<int32_t>((2 * source_pixel + 1) * int64_t{result.count} - centre_of(pixel));
    Real t = std::abs(distance) * (Real(0.5) / stretch());
    if (filter == Filter::kLinear) return (2 * stretch() - std::abs(distance)) * (Real(0.5) / stretch());
    if (filter == Filter::kCubic) return t < 1 ? (t * 3 - 5) * t * t / 2 + 1 : (1 - t) * (t - 2) * (t - 2) / 2;
    // sinc(t) * sinc(t / 3), by the triple-angle formula.
    Real angle = t * Real(3.14159265358979323846 / 3), sine = std::sin(angle), sinc = distance ? sine / angle : 1;
    return (1 - sine * sine * Real(4.0 / 3)) * sinc * sinc;
  }

 private:
  // At an unchanged size every filter is a copy.
  JAXOPS_SHARED bool is_nearest() const { return filter == Filter::kNearest || source.count == result.count; }

  JAXOPS_SHARED int64_t centre_of(int32_t pixel) const {
    return (2 * (mirrored ? result.count - 1 - pixel : pixel) + 1) * int64_t{source.count};
  }

  // Half the length of one unit of the filter.
  JAXOPS_SHARED int32_t stretch() const {
    if (antialias && !is_nearest()) return greater(source.count, result.count);
    return adjoint ? source.count : result.count;
  }

  JAXOPS_SHARED int32_t reach() const { return is_nearest() ? stretch() : 2 * static_cast<int>(filter) * stretch(); }
};

}  // namespace jaxops
