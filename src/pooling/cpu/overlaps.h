// Maxima of windows that overlap. Neighbours that all hold one cell share a running maximum from it to either side, so
// a result costs about two steps, whatever its taps.
#pragma once

#include "pooling/cpu/taps.h"

namespace jaxops::cpu::JAXOPS_ISA {

// How many neighbouring results should be folded together. More would save little, and crowd the cache.
inline int32_t group_size(Task task, const Axis& axis) {
  constexpr int32_t kLeastWorthwhile = 4;
  const int32_t sharers = is_maximum(task) && axis.dilation == 1 ? axis.most_sources(true) : 1;
  return sharers < kLeastWorthwhile ? 1 : greater(kLeastWorthwhile, sharers / 3);
}

// With a code beside each, for kArgMax.
template <Task kTask, class Real, int kVectors>
struct Maxima {
  using Code = CodeOf<Real>;

  Vector<Real> values[kVectors];
  Vector<Code> codes[kVectors];

  template <class Pixel>
  [[gnu::always_inline]] static Maxima read(Coded<Pixel, Real> from, int64_t at, bool is_coded, Code added_code) {
    Maxima maxima;
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i, at += kLanes<Real>) {
      maxima.values[i] = load_values<Real>(from.values + at);
      if constexpr (kTask == Task::kArgMax)
        maxima.codes[i] = (is_coded ? load(from.codes + at) : Vector<Code>{}) + added_code;
    }
    return maxima;
  }

  [[gnu::always_inline]] void write(Coded<Real> to, int64_t at, Code added_code) const {
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i, at += kLanes<Real>) {
      store(to.values + at, values[i]);
      if constexpr (kTask == Task::kArgMax) store(to.codes + at, codes[i] + added_code);
    }
  }

  // `earlier` wins a tie.
  [[gnu::always_inline]] friend Maxima join(const Maxima& earlier, Maxima later) {
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      if constexpr (kTask == Task::kArgMax) {
        keep_greater(earlier.values[i], earlier.codes[i], later.values[i], later.codes[i]);
      } else {
        later.values[i] = maximum(earlier.values[i], later.values[i]);
      }
    }
    return later;
  }
};

// Every window of the group must hold the last cell of the first, the pivot.
template <int kVectors, Source kSource, Task kTask, class Real, class Pixel>
[[gnu::always_inline]] inline void fold_group(std::span<const Taps<Real>> group, int32_t code_step,
                                              const Sources<Pixel, Real>& from, int64_t pivot_offset, int64_t length,
                                              Coded<Real> to, int64_t at) {
  using Run = Maxima<kTask, Real, kVectors>;
  constexpr bool kInRing = kSource == Source::kRing;
  const int32_t pivot = group[0].first + group[0].count - 1, count = group.size();
  const int64_t ring = from.size * from.pitch;
  // Codes count from the pivot until they are written for the last time.
  auto read = [&](int64_t offset, int32_t cell) __attribute__((always_inline)) {
    return Run::read(from.start, offset + at, kInRing, (cell - pivot) * code_step);
  };
  auto code_of_pivot = [&](int32_t i) { return group[i].code + (pivot - group[i].first) * code_step; };

  Run run = read(pivot_offset, pivot);
  int64_t offset = pivot_offset;
  for (int32_t i = count - 1, cell = pivot; i >= 0; --i) {
    while (cell > group[i].first) {
      offset += kInRing && offset == 0 ? ring - from.pitch : -from.pitch;
      run = join(read(offset, --cell), run);
    }
    run.write(to, i * length + at, i ? 0 : code_of_pivot(0));
  }

  run = read(offset = pivot_offset, pivot);
  for (int32_t i = 1, cell = pivot; i < count; ++i) {
    while (cell < group[i].first + group[i].count - 1) {
      offset = kInRing && offset + from.pitch == ring ? 0 : offset + from.pitch;
      run = join(run, read(offset, ++cell));
    }
    join(Run::read(to, i * length + at, true, 0), run).write(to, i * length + at, code_of_pivot(i));
  }
}

// As fold_taps, for taps that are not dilated.
template <Source kSource, Task kTask, class Real, class Pixel>
[[gnu::noinline]] void fold_overlaps(const TapTable<kTask, Real>& table, Range results, const Sources<Pixel, Real> from,
                                     int64_t length, Coded<Real> to, Prefetcher prefetcher) {
  constexpr int kStep = kLanes<Real>, kAtOnce = kTask == Task::kArgMax && kVectorBytes < 64 ? 2 : 4;
  const Taps<Real>* const taps = table.taps.data();
  const int32_t code_step = table.code_step;
  prefetcher.spread_over(results.size() * ceil_div<int64_t>(length, kAtOnce * kStep));
  for (int32_t first = results.begin, end = first; first < results.end; first = end) {
    const int32_t pivot = taps[first].first + taps[first].count - 1;
    while (end < results.end && taps[end].first <= pivot) ++end;
    const std::span group(taps + first, taps + end);
    const int64_t offset = (kSource == Source::kRing ? (from.origin + pivot) % from.size : pivot) * from.pitch;
    int64_t at = 0;
    for (; at + kAtOnce * kStep <= length; at += kAtOnce * kStep) {
      for (int32_t i = first; i < end; ++i) prefetcher.step();
      fold_group<kAtOnce, kSource, kTask>(group, code_step, from, offset, length, to, at);
    }
    for (int32_t i = first; at < length && i < end; ++i) prefetcher.step();
    for (; at < length; at += kStep) {
      fold_group<1, kSource, kTask>(group, code_step, from, offset, length, to, lesser(at, length - kStep));
    }
    to = to + group.size() * length;
  }
}

// Whichever of fold_overlaps and fold_taps suits the axis.
template <Source kSource, Task kTask, class Real, class Pixel>
void fold_axis(const Axis& axis, const TapTable<kTask, Real>& table, Range results, const Sources<Pixel, Real>& from,
               int64_t length, Coded<Real> to, const Prefetcher& prefetcher) {
  if constexpr (is_maximum(kTask)) {
    if (group_size(kTask, axis) > 1) return fold_overlaps<kSource>(table, results, from, length, to, prefetcher);
  }
  fold_taps<kSource>(table, results, from, length, to, prefetcher);
}

}  // namespace jaxops::cpu::JAXOPS_ISA
