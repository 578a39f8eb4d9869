// The windows along one spatial axis, fixed or adaptive. Their arithmetic divides only where they are dilated.
#pragma once

#include <cstdint>
#include <numeric>

#include "common/portable.h"
#include "common/ratio.h"

namespace jaxops {

// Of a number that shares no factor with the modulus.
inline int32_t modular_inverse(int64_t number, int64_t modulus) {
  number %= modulus;
  return number <= 1 ? number : modulus - (modulus * modular_inverse(modulus, number) - 1) / number;
}

struct Range {
  int32_t begin, end;

  JAXOPS_SHARED int32_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

// The positions that one result reads: `count` of them, a fixed step apart.
struct Span {
  int32_t first, count;
};

// A cell is a position of the input, and a tap is a place within a window. The forward pass reads the cells of each
// window. Its adjoint reads, for each cell, the windows that hold it.
struct Axis {
  int32_t cells, windows;
  int32_t taps;  // The most that a window has.
  int32_t dilation;
  int32_t low;       // The padding before the first cell.
  int32_t reach;     // Where the last window ends.
  Range counted;     // The positions that an average divides by.
  float even_share;  // 1 / taps if every window has all its taps counted, or else 0.
  bool is_adaptive;
  Ratio pace;                  // The distance between windows.
  Ratio density;               // Its inverse.
  Ratio undilate;              // From a distance in cells to one in taps.
  int32_t period;              // The step between the windows that hold a cell,
  int32_t tap_period;          // and between the cell's taps in them.
  int32_t tap_period_inverse;  // Modulo `period`.

  static Axis fixed(int32_t cells, int32_t windows, int32_t taps, int32_t stride, int32_t dilation, int32_t low,
                    Range counted) {
    const int32_t reach = (windows - 1) * stride - low + (taps - 1) * dilation + 1;
    const int32_t common = std::gcd(stride, dilation);
    return {.cells = cells,
            .windows = windows,
            .taps = taps,
            .dilation = dilation,
            .low = low,
            .reach = reach,
            .counted = counted,
            .even_share = counted.begin <= -low && counted.end >= reach ? 1.0f / taps : 0,
            .is_adaptive = false,
            .pace = Ratio::at_most(stride, 1),
            .density = Ratio::less_than(1, stride),
            .undilate = Ratio::at_most(1, dilation),
            .period = dilation / common,
            .tap_period = stride / common,
            .tap_period_inverse = modular_inverse(stride / common, dilation / common)};
  }

  static Axis end_to_end(int32_t windows, int32_t taps) {
    return fixed(windows * taps, windows, taps, taps, 1, 0, {0, windows * taps});
  }

  // Window i runs from floor(i * cells / windows) to ceil((i + 1) * cells / windows).
  static Axis adaptive(int32_t cells, int32_t windows) {
    Axis axis = end_to_end(1, cells);
    axis.windows = windows;
    axis.taps = (int64_t{cells} + 2 * int64_t{windows} - 2) / windows;
    axis.even_share = 0;
    axis.is_adaptive = true;
    axis.pace = Ratio::at_most(cells, windows);
    axis.density = Ratio::less_than(windows, cells);
    return axis;
  }

  bool is_end_to_end() const {
    return !is_adaptive && low == 0 && reach == cells && dilation == 1 && int64_t{windows} * taps == cells;
  }
  bool is_identity() const { return taps == 1 && windows == cells && low == 0 && reach == cells; }

  // Both count padding. The windows are the same seen from either end, so one formula serves for both.
  JAXOPS_SHARED int32_t start(int32_t window) const { return pace(window) - low; }
  JAXOPS_SHARED int32_t end(int32_t window) const { return reach - pace(windows - 1 - window); }

  JAXOPS_SHARED int32_t tap(int32_t window, int32_t cell) const { return undilate(cell - start(window)); }

  // A cell's tap in the next window that holds it. Adaptive windows share only a first cell.
  JAXOPS_SHARED int32_t tap_in_next(int32_t tap) const { return greater(tap - tap_period, 0); }

  JAXOPS_SHARED int32_t sources(bool adjoint) const { return adjoint ? windows : cells; }
  JAXOPS_SHARED int32_t results(bool adjoint) const { return adjoint ? cells : windows; }
  JAXOPS_SHARED int32_t step(bool adjoint) const { return adjoint ? period : dilation; }

  // A range around what a result reads. Neither end falls as the result rises.
  JAXOPS_SHARED Range hull(int32_t result, bool adjoint) const {
    if (!adjoint) return {clamp(start(result), 0, cells), clamp(end(result), 0, cells)};
    return {result < reach ? greater(0, windows - 1 - density(reach - result)) : windows,
            lesser(windows, density(result + low + 1) + 1)};
  }

  JAXOPS_SHARED Span span(int32_t result, bool adjoint) const {
    if (!adjoint) return taps_within(result, {0, cells});
    auto [first, last] = hull(result, true);
    if (dilation == 1) return {first, last - first};
    // Solves start(window) = result, modulo the dilation.
    const int32_t distance = result - start(first), common = dilation / period;
    if (distance % common) return {first, 0};
    first = lesser<int64_t>(first + int64_t{greater(distance, 0) / common} * tap_period_inverse % period, last);
    return {first, ceil_div(last - first, period)};
  }

  // The most that one result reads.
  int32_t most_sources(bool adjoint) const {
    if (!adjoint) return taps;
    return lesser(windows, is_adaptive ? ceil_div(windows, cells) + 1 : ceil_div(taps, tap_period));
  }

  // What an average multiplies a window's sum by.
  template <class Real>
  JAXOPS_SHARED Real share(int32_t window) const {
    if (sizeof(Real) == 4 && even_share) return even_share;
    const Real count = taps_within(window, counted).count;
#ifdef __CUDA_ARCH__
    if (sizeof(Real) == 4) return __fdividef(1, count);
#endif
    return 1 / count;
  }

  JAXOPS_SHARED Span taps_within(int32_t window, Range bounds) const {
    const int32_t from = start(window), to = lesser(end(window), bounds.end);
    int32_t first = greater(from, bounds.begin);
    if (dilation == 1) return {first, greater(to - first, 0)};
    first = from + undilate(first - from + dilation - 1) * dilation;
    return {first, undilate(greater(to - first, 0) + dilation - 1)};
  }
};

}  // namespace jaxops
