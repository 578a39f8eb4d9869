// A Scaling, tabulated.
#pragma once

#include "image/scaling.h"

namespace jaxops {

// Tables start and end on multiples of this many result pixels, so that such a group can be read at once.
inline constexpr int kEntryGroup = 4;

// Which weights are neighbours in memory: one pixel's, or one tap's.
enum class WeightOrder { kByPixel, kByTap };

// Every window is padded to `count` taps with zero weights, and stays within the source's interval. Kernels skip those
// taps where a value could be NaN. Positions count from the image's edge.
template <class Real>
struct Taps {
  Interval result;
  int32_t origin, entries;  // The pixels in the table. Those outside `result` repeat its ends.
  int32_t count;
  int32_t tap_stride;  // Of `weights`.
  int64_t pixel_stride;
  int32_t* firsts;  // Each window's first source pixel.
  Real* weights;
  Real* totals;  // The sum of each forward window's weights.

  // Enough for any intervals within images whose longer side is `side`. The result's own weights number at most
  // (2 * radius + 1) * side, and up to six more entries have at most `side` each.
  static JAXOPS_SHARED int64_t bytes(Filter filter, int32_t side) {
    return int64_t{round_up(side, kEntryGroup)} * (2 * greater(static_cast<int>(filter), 1) + 9) * sizeof(Real);
  }

  // `memory` must be aligned to 16 bytes.
  static JAXOPS_SHARED Taps within(char* memory, int32_t side, const Scaling& scaling, WeightOrder order) {
    Taps taps;
    taps.result = scaling.result;
    taps.origin = scaling.result.first / kEntryGroup * kEntryGroup;
    taps.entries = round_up(scaling.result.end(), kEntryGroup) - taps.origin;
    taps.count = scaling.max_taps();
    taps.pixel_stride = order == WeightOrder::kByPixel ? taps.count : 1;
    taps.tap_stride = order == WeightOrder::kByPixel ? 1 : taps.entries;
    taps.firsts = reinterpret_cast<int32_t*>(memory);
    taps.totals = reinterpret_cast<Real*>(memory) + round_up(side, kEntryGroup);
    taps.weights = taps.totals + round_up(side, kEntryGroup);
    return taps;
  }

  JAXOPS_SHARED int32_t first(int32_t pixel) const { return firsts[pixel - origin]; }
  JAXOPS_SHARED const Real* weights_of(int32_t pixel) const { return weights + (pixel - origin) * pixel_stride; }

  // The source pixels that a run of result pixels reads.
  JAXOPS_SHARED Interval span(Interval pixels) const {
    Interval inside = pixels & result;
    if (!inside.count) return {};
    int32_t a = first(inside.first), b = first(inside.end() - 1);
    return {lesser(a, b), greater(a, b) - lesser(a, b) + count};
  }

  // Fills in one entry, with its weights multiplied by `scale`. `lanes` callers share the work, and `sum` adds up a
  // value from each. An adjoint needs the `totals` that tabulating its forward map leaves behind.
  template <class Sum>
  JAXOPS_SHARED void tabulate(const Scaling& scaling, int32_t entry, Real scale, int lane, int lanes, Sum sum) const {
    const int32_t pixel = clamp(origin + entry - result.first, 0, result.count - 1);
    const Interval window = scaling.window(pixel);
    const int32_t start = lesser(window.first, scaling.source.count - count);
    if (lane == 0) firsts[entry] = scaling.source.first + start;

    Real* row = weights + entry * pixel_stride;
    double total = 0;
    JAXOPS_ROLLED
    for (int32_t tap = lane; tap < count; tap += lanes) {
      Real weight = window.contains(start + tap) ? scaling.weight<Real>(pixel, start + tap) : 0;
      row[tap * tap_stride] = scaling.adjoint ? weight / totals[start + tap] * scale : weight;
      total += weight;
    }
    if (scaling.adjoint) return;
    const Real whole = sum(total), factor = scale / whole;
    if (lane == 0 && result.contains(origin + entry)) totals[pixel] = whole;
    JAXOPS_ROLLED
    for (int32_t tap = lane; tap < count; tap += lanes) row[tap * tap_stride] *= factor;
  }
};

}  // namespace jaxops
