// One thread of the walk: it owns a column of results, and moves down the outer axis.
//
// It folds each source row along the other axes, and then folds those rows. Rows that the next result needs too wait
// in a ring in shared memory, so a k x k window costs 2k steps. No thread reads another's ring, so nothing synchronizes.
//
// A gradient walks the same way, with windows for sources. The windows of one row that chose cells of the same column
// all chose the same cell, so one tap of the outer axis can stand for them all.
#pragma once

#include <bit>

#include "pooling/cuda/lanes.cuh"

namespace jaxops::cuda {

// Divides the multiples of a number, and gives more than 2^32 / that number for everything else.
class ExactDivisor {
 public:
  ExactDivisor() = default;
  explicit ExactDivisor(uint32_t number) : twos_(std::countr_zero(number)), inverse_(number >> twos_) {
    for (int i = 0; i < 4; ++i) inverse_ *= 2 - (number >> twos_) * inverse_;  // Newton's method, modulo 2^32.
  }

  __device__ uint32_t operator()(uint32_t x) const { return __funnelshift_r(x * inverse_, x * inverse_, twos_); }

 private:
  uint32_t twos_, inverse_;
};

struct Walk {
  PoolProblem problem;  // Its axes are the outer, middle and inner one.
  LanePlan lanes;
  Radix group_columns, inner_results, middle_results, groups, strips;  // The digits of a thread's number.
  int64_t threads;
  int64_t source_row, result_row;   // In values, along the outer axis.
  int64_t middle_step, inner_step;  // In values, from one tap to the next.
  int32_t strip_rows, ring_rows;
  uint32_t row_taps;  // Of the middle and inner axes together.
  ExactDivisor per_row;
};

template <Task kTask, class Pixel, class Code, bool kPacked>
class Walker {
 public:
  using Real = RealOf<Pixel>;
  static constexpr size_t kRingBytes = sizeof(Quad<Real>) + (has_codes(kTask) ? sizeof(uint32_t) : 0);

  __device__ Walker(const Walk& walk, Lanes<kPacked> lanes, int32_t y, int32_t x)
      : walk_(walk), lanes_(lanes), y_(y), x_(x), ys_(middle().span(y, kAdjoint)), xs_(inner().span(x, kAdjoint)) {
    const int64_t channels = walk.problem.channels;
    source_start_ = lanes.source_start + (int64_t{ys_.first} * inner().sources(kAdjoint) + xs_.first) * channels;
    result_start_ = lanes.result_start + (int64_t{y} * inner().results(kAdjoint) + x) * channels;
    if (kTask == Task::kArgMax) first_code_ = middle().tap(y, ys_.first) * inner().taps + inner().tap(x, xs_.first);
    if (kTask == Task::kAverage) scale_ = share(middle(), y) * share(inner(), x);
  }

  __device__ void run(Range results, char* shared) const {
    auto* ring_values = reinterpret_cast<Quad<Real>*>(shared) + threadIdx.x;
    auto* ring_codes = reinterpret_cast<uint32_t*>(shared + walk_.ring_rows * blockDim.x * sizeof(Quad<Real>)) + threadIdx.x;
    const int32_t ring_end = walk_.ring_rows * blockDim.x;
    auto advance = [&](int32_t& slot) { slot = slot + blockDim.x == ring_end ? 0 : slot + blockDim.x; };
    int32_t unseen_row = 0, free_slot = 0;

    for (int32_t result = results.begin; result < results.end; ++result) {
      const Span rows = outer().span(result, kAdjoint);
      const int32_t seen = greater(unseen_row - rows.first, 0);
      // In every byte: the code at which the window's next row starts.
      uint32_t row_code = kTask == Task::kArgMax ? outer().tap(result, rows.first) * walk_.row_taps * kEveryByte : 0;
      Partial total = start(row_code + first_code_ * kEveryByte);
      int32_t row = rows.first, slot = free_slot - seen * blockDim.x;
      slot += slot < 0 ? ring_end : 0;
#pragma unroll K_RING_UNROLL
      for (int32_t i = 0; i < seen; ++i, ++row, advance(slot)) {
        add_row(total, {ring_values[slot], has_codes(kTask) ? ring_codes[slot] : 0}, row, result, row_code);
      }
      JAXOPS_ROLLED
      for (int32_t i = seen; i < rows.count; ++i, row += outer().step(kAdjoint)) {
        const Partial fresh = fold_row(row);
        if (ring_end) {
          ring_values[free_slot] = fresh.values;
          if (has_codes(kTask)) ring_codes[free_slot] = fresh.codes;
          advance(free_slot);
          unseen_row = row + 1;
        }
        add_row(total, fresh, row, result, row_code);
      }
      finish(total, result);
    }
  }

 private:
  static constexpr bool kAdjoint = is_adjoint(kTask);
  static constexpr uint32_t kEveryByte = 0x01010101;
  static constexpr int kTapsInFlight = kTask == Task::kScatter ? K_BACK_TAPS : K_TAPS;

  struct Partial {
    Quad<Real> values;
    uint32_t codes;  // A byte for each lane. For kScatter, the tap of the outer axis.
  };

  __device__ const Axis& outer() const { return walk_.problem.axes[0]; }
  __device__ const Axis& middle() const { return walk_.problem.axes[1]; }
  __device__ const Axis& inner() const { return walk_.problem.axes[2]; }

  static __device__ Real share(const Axis& axis, int32_t window) {
    return axis.is_even ? reciprocal(axis.taps) : reciprocal(axis.divisor(window));
  }

  static __device__ Real reciprocal(Real count) {
    if constexpr (std::is_same_v<Real, float>) return __fdividef(1, count);
    return 1 / count;
  }

  static __device__ Partial start(uint32_t codes) {
    const Real neutral = is_maximum(kTask) ? -kInfinity<Real> : 0;
    return {{neutral, neutral, neutral, neutral}, codes};
  }

  // Replaces one byte of `word` with a byte of `from`.
  static __device__ void set_byte(uint32_t& word, int byte, uint32_t from, int from_byte) {
    word = __byte_perm(word, from, 0x3210 + (4 + from_byte - byte << 4 * byte));
  }

  // A maximum or a plain sum. `codes` has a byte for each lane.
  static __device__ void combine(Partial& total, Quad<Real> values, uint32_t codes) {
    for (int i = 0; i < kLanes; ++i) {
      if constexpr (kTask == Task::kMax) {
        total.values[i] = maximum(total.values[i], values[i]);
      } else if constexpr (kTask != Task::kArgMax) {
        total.values[i] += values[i];
      } else if (beats(values[i], total.values[i])) {
        total.values[i] = values[i];
        set_byte(total.codes, i, codes, i);
      }
    }
  }

  __device__ Partial fold_row(int32_t row) const {
    const Pixel* source = static_cast<const Pixel*>(walk_.problem.source);
    const Code* source_codes = static_cast<const Code*>(walk_.problem.codes);
    Partial total = start(first_code_ * kEveryByte);
    int64_t line = source_start_ + row * walk_.source_row;
#if K_PREFETCH
    if (kPacked && row + K_PREFETCH < outer().sources(kAdjoint) && xs_.count) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(source + line + K_PREFETCH * walk_.source_row + (xs_.count - 1) * walk_.inner_step));
    }
#endif
    JAXOPS_ROLLED
    for (int32_t j = 0; j < ys_.count; ++j, line += walk_.middle_step) {
      const int32_t y_window = ys_.first + j * middle().period;
      const Real line_share = kTask == Task::kSpread ? share(outer(), row) * share(middle(), y_window) : 0;
      const uint32_t line_code = (kTask == Task::kScatter ? middle().tap(y_window, y_) : j) * inner().taps;
      int64_t at = line;
      JAXOPS_ROLLED
      for (int32_t first = 0; first < xs_.count; first += kTapsInFlight) {
        // Past the last tap it reads that one again, so that no load waits on a branch.
        Quad<Pixel> pixels[kTapsInFlight];
        [[maybe_unused]] Quad<Code> codes[kTapsInFlight];
        for (int i = 0; i < kTapsInFlight; ++i) {
          pixels[i] = lanes_.load(source + at);
          if constexpr (kTask == Task::kScatter) codes[i] = lanes_.load(source_codes + at);
          if (first + i + 1 < xs_.count) at += walk_.inner_step;
        }
        for (int i = 0; i < kTapsInFlight; ++i) {
          const Quad<Real> values = to_reals<Real>(pixels[i]);
          const bool is_new = i == 0 || first + i < xs_.count;
          const int32_t x_window = xs_.first + (first + i) * inner().period;
          if constexpr (kTask == Task::kScatter) {
            take_chosen(total, values, codes[i], line_code + inner().tap(x_window, x_), is_new ? outer().taps : 0);
          } else if constexpr (kTask == Task::kSpread) {
            const Real weight = line_share * share(inner(), x_window);
            for (int lane = 0; lane < kLanes; ++lane) total.values[lane] += is_new ? values[lane] * weight : 0;
          } else if (is_maximum(kTask) || is_new) {
            combine(total, values, (first_code_ + line_code + first + i) * kEveryByte);
          }
        }
      }
    }
    return total;
  }

  // Adds the lanes whose code is `own_code` within one of the first `rows` rows of the window.
  __device__ void take_chosen(Partial& total, Quad<Real> values, Quad<Code> codes, uint32_t own_code, uint32_t rows) const {
    for (int i = 0; i < kLanes; ++i) {
      const uint32_t tap = walk_.per_row(codes[i] - own_code);
      if (tap < rows) {
        total.values[i] += values[i];
        set_byte(total.codes, i, tap, 0);
      }
    }
  }

  __device__ void add_row(Partial& total, Partial folded, int32_t row, int32_t result, uint32_t& row_code) const {
    if constexpr (kTask == Task::kScatter) {
      const uint32_t differences = folded.codes ^ outer().tap(row, result) * kEveryByte;
      for (int i = 0; i < kLanes; ++i) {
        if (!(differences & 0xffu << 8 * i)) total.values[i] += folded.values[i];
      }
    } else {
      combine(total, folded.values, folded.codes + row_code);
      row_code += walk_.row_taps * kEveryByte;
    }
  }

  __device__ void finish(Partial total, int32_t result) const {
    const int64_t offset = result_start_ + result * walk_.result_row;
    if constexpr (kTask == Task::kAverage) {
      const Real scale = scale_ * share(outer(), result);
      for (Real& value : total.values.values) value *= scale;
    } else if (is_maximum(kTask) && walk_.problem.relu) {
      for (int i = 0; i < kLanes; ++i) {
        if (!(total.values[i] > 0)) total.codes |= uint32_t{kNoCode<uint8_t>} << 8 * i;
        total.values[i] = maximum<Real>(total.values[i], 0);
      }
    }
    lanes_.template store_result<kTask, Pixel>(walk_.problem, offset, total.values);
    if constexpr (kTask == Task::kArgMax) {
      lanes_.store(static_cast<uint8_t*>(walk_.problem.codes) + offset, bit_cast<Quad<uint8_t>>(total.codes));
    }
  }

  const Walk& walk_;
  const Lanes<kPacked> lanes_;
  const int32_t y_, x_;  // The column's place on the middle and inner axes.
  const Span ys_, xs_;
  int64_t source_start_, result_start_;
  uint32_t first_code_ = 0;
  Real scale_;
};

}  // namespace jaxops::cuda
