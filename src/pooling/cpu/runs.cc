// Windows that lie end to end in one channel, as in global pooling with the channels first. The source is then just
// runs of neighbouring values, and a transposition gives each lane one run.
#include <numeric>
#include <vector>

#include "pooling/cpu/kernels.h"
#include "pooling/cpu/taps.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

constexpr int64_t kValuesPerTask = 1 << 15;
constexpr int64_t kClearedBytes = 16 * 1024;  // At once, so that they are still in the cache for the values.

template <class Real>
struct Folded {
  Vector<Real> values;
  Vector<CodeOf<Real>> codes{};
};

// Takes as many runs as a vector has lanes, and reads up to one vector past them.
template <Task kTask, class Real, class Pixel>
Folded<Real> fold_runs(const Pixel* runs, int32_t taps) {
  constexpr int kStep = kLanes<Real>;
  auto combine = [](Vector<Real> a, Vector<Real> b) { return kTask == Task::kMax ? maximum(a, b) : a + b; };
  const int32_t last = (taps - 1) / kStep * kStep;
  Real lanes[kStep];
  std::iota(lanes, lanes + kStep, 0);
  const auto is_inside = load(lanes) < splat<Real>(taps - last);

  Vector<Real> square[kStep];
#pragma GCC unroll 16
  for (int run = 0; run < kStep; ++run) {
    square[run] = is_inside ? load_pixels<Real>(runs + run * taps + last) : splat(kNeutral<kTask, Real>);
  }
  for (int32_t tap = 0; tap < last; tap += kStep) {
#pragma GCC unroll 16
    for (int run = 0; run < kStep; ++run) {
      __builtin_prefetch(runs + (taps + tap) * kStep + run * kStep);  // The next runs, in the order of memory.
      square[run] = combine(square[run], load_pixels<Real>(runs + run * taps + tap));
    }
  }
  transpose<Real>(square, square);
#pragma GCC unroll 4
  for (int half = kStep / 2; half; half /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < half; ++i) square[i] = combine(square[i], square[i + half]);
  }
  return {square[0]};
}

// Likewise, from the last tap to the first, which wins a tie.
template <class Real, class Pixel>
Folded<Real> find_maxima(const Pixel* runs, int32_t taps) {
  constexpr int kStep = kLanes<Real>;
  Folded<Real> best{splat(-kInfinity<Real>)};
  for (int32_t first = (taps - 1) / kStep * kStep; first >= 0; first -= kStep) {
    Vector<Real> square[kStep];
    for (int run = 0; run < kStep; ++run) square[run] = load_pixels<Real>(runs + run * taps + first);
    transpose<Real>(square, square);
    for (int i = lesser(kStep, taps - first) - 1; i >= 0; --i) {
      keep_greater(square[i], splat<CodeOf<Real>>(first + i), best.values, best.codes);
    }
  }
  return best;
}

struct Runs {
  int64_t count;
  int32_t taps;

  explicit Runs(const PoolProblem& problem)
      : count(problem.planes * problem.axes[2].windows), taps(problem.axes[2].taps) {}
};

template <Task kTask, class Pixel>
void reduce(const PoolProblem& problem, const Threads& threads) {
  using Real = RealOf<Pixel>;
  constexpr int kStep = kLanes<Real>;
  const Runs all(problem);
  const Real share = problem.axes[2].share<Real>(0);
  const Chunks body = [&](int64_t begin, int64_t end) {
    std::vector<Pixel> padded;
    for (int64_t first = begin * kStep; first < end * kStep; first += kStep) {
      const Pixel* runs = static_cast<const Pixel*>(problem.source) + first * all.taps;
      if (const int64_t left = (all.count - first) * all.taps; left < kStep * (all.taps + 1)) {
        padded.assign(runs, runs + left);
        padded.resize(kStep * (all.taps + 1));
        runs = padded.data();
      }
      auto [values, codes] =
          kTask == Task::kArgMax ? find_maxima<Real>(runs, all.taps) : fold_runs<kTask, Real>(runs, all.taps);
      if (kTask == Task::kAverage) values *= share;
      if (is_maximum(kTask) && problem.relu) rectify<Real>(values, codes);

      const int64_t count = all.count - first;
      visit_float<Real>(problem.result_type, [&]<class Result>(Result) {
        Result* results = static_cast<Result*>(problem.result) + first;
        count >= kStep ? store_pixels<Real>(results, values) : store_pixels<Real>(results, values, count);
      });
      if (kTask != Task::kArgMax) continue;
      uint8_t* bytes = static_cast<uint8_t*>(problem.codes) + first;
      if (count >= kStep) store_narrowed(bytes, codes);
      for (int i = 0; count < kStep && i < count; ++i) bytes[i] = codes[i];
    }
  };
  parallel_for(threads, ceil_div<int64_t>(all.count, kStep), kValuesPerTask / kStep / all.taps, body);
}

template <class Pixel, class Result>
void spread(const PoolProblem& problem, const Threads& threads) {
  constexpr int kStep = kVectorBytes / sizeof(Result);
  const Runs all(problem);
  const auto share = problem.axes[2].share<RealOf<Pixel>>(0);
  const Chunks body = [&](int64_t begin, int64_t end) {
    const int32_t taps = all.taps, whole_vectors = round_up(taps, kStep);
    Result* cells = static_cast<Result*>(problem.result) + begin * taps;
    for (int64_t run = begin; run < end; ++run, cells += taps) {
      Result copies[kStep];
      const auto value = to_real<RealOf<Pixel>>(static_cast<const Pixel*>(problem.source)[run]) * share;
      std::fill_n(copies, kStep, from_real<Result>(value));
      if (whole_vectors > (end - run) * taps) {  // Vectors may spill into later runs, but not another thread's.
        std::fill_n(cells, taps, copies[0]);
        continue;
      }
      for (int32_t tap = 0; tap < taps; tap += kStep) std::memcpy(cells + tap, copies, sizeof(copies));
    }
  };
  parallel_for(threads, all.count, kValuesPerTask / all.taps, body);
}

template <class Pixel>
void place_maxima(const PoolProblem& problem, const Threads& threads) {
  const Runs all(problem);
  const int64_t at_once = kClearedBytes / sizeof(Pixel) / all.taps;
  const Chunks body = [&](int64_t begin, int64_t end) {
    const int32_t taps = all.taps;
    const auto* values = static_cast<const Pixel*>(problem.source);
    const auto* codes = static_cast<const uint8_t*>(problem.codes);
    auto* cells = static_cast<Pixel*>(problem.result);
    for (int64_t run = begin; run < end;) {
      const int64_t stop = lesser(run + at_once, end);
      std::memset(cells + run * taps, 0, (stop - run) * taps * sizeof(Pixel));
      for (; run < stop; ++run) {
        if (codes[run] < taps) cells[run * taps + codes[run]] = values[run];
      }
    }
  };
  parallel_for(threads, all.count, kValuesPerTask / all.taps, body);
}

}  // namespace

bool suits_runs(const PoolProblem& problem) {
  const Axis& axis = problem.axes[2];
  const bool are_runs = problem.rank == 1 && problem.channels == 1 && size_of(problem.source_type) > 1 &&
                        (axis.is_adaptive ? axis.windows == 1 : axis.is_end_to_end());
  const int32_t most_taps = problem.task == Task::kSpread ? 1 << 16 : kSumBlock * kLanes<float>;
  return are_runs && !problem.wide_codes && axis.taps > 2 && axis.taps <= most_taps;
}

void pool_runs(const PoolProblem& problem, const Threads& threads) {
  visit_float<double>(problem.source_type, [&]<class Pixel>(Pixel) {
    if (problem.task == Task::kScatter) return place_maxima<Pixel>(problem, threads);
    if (problem.task == Task::kSpread) {
      return visit_float<RealOf<Pixel>>(problem.result_type,
                                        [&]<class Result>(Result) { spread<Pixel, Result>(problem, threads); });
    }
    visit_constant<Task::kMax, Task::kArgMax, Task::kAverage>(
        problem.task, [&]<Task kTask>(Constant<kTask>) { reduce<kTask, Pixel>(problem, threads); });
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
