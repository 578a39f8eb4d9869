// One thread of the walk: it owns a column of results, and moves down the outer axis.
//
// It folds each source row along the other axes, and then folds those rows. Rows that the next result needs too wait
// in a ring in shared memory, so a k x k window costs 2k steps. No thread reads another's ring.
//
// A gradient walks the same way, with windows for sources. The windows of one row that chose cells of the same column
// all chose the same cell, so one tap of the outer axis can stand for them all.
#pragma once

#include "pooling/cuda/lanes.cuh"

namespace jaxops::cuda {

struct Walk {
  PoolProblem problem;  // Its axes are the outer, middle and inner one.
  LanePlan lanes;
  Radix strips, group_columns, inner_results, middle_results, groups;
  int64_t source_row, result_row;               // In values, along the outer axis.
  int64_t outer_step, middle_step, inner_step;  // In values, from one tap to the next.
  int32_t strip_rows, ring_rows;
  uint32_t ring_pitch, ring_bytes;  // Of the values. The codes follow them, a byte for each.
  bool prefetch;
  bool pairs_rows;  // Whether two results in a row fold the sources that they share only once. For maxima.
};

// What a result row reads. It is the same for a whole block, which works it out once.
template <class Real>
struct alignas(16) RowPlan {
  int64_t source;       // Where the first row that is not in the ring starts, in values.
  int32_t seen, fresh;  // Rows in the ring, and rows after those.
  uint32_t slot;        // The first row's offset in the ring.
  int32_t tap;          // The first row's.
  int32_t row;          // The first that is not in the ring.
  Real share;           // For kAverage.
  int32_t own;          // Of the rows in the ring, those that the next result lacks, if that one resumes.
  bool resumes;         // Whether it starts from the rest.
};

template <Task kTask, class Real>
__device__ RowPlan<Real> plan_row(const Walk& walk, Range strip, int32_t result) {
  constexpr bool kAdjoint = is_adjoint(kTask);
  const Axis& axis = walk.problem.axes[0];
  const Span rows = axis.span(result, kAdjoint);
  const bool has_ring = walk.ring_rows && result > strip.begin;
  const int32_t seen = has_ring ? greater(axis.hull(result - 1, kAdjoint).end - rows.first, 0) : 0;
  const bool is_paired = is_maximum(kTask) && walk.pairs_rows && has_ring, leads = (result - strip.begin) % 2;
  const int32_t own =
      is_paired && leads && result + 1 < strip.end ? axis.hull(result + 1, false).begin - rows.first : 0;
  const int32_t skipped = is_paired && !leads ? seen : 0, first = rows.first + skipped;
  const int32_t tap = kAdjoint ? axis.tap(first, result) : axis.tap(result, first);
  return {.source = (rows.first + seen) * walk.source_row,
          .seen = seen - skipped - own,
          .fresh = rows.count - seen,
          .slot = walk.ring_rows ? first % walk.ring_rows * walk.ring_pitch : 0,
          .tap = has_codes(kTask) ? tap : 0,
          .row = rows.first + seen,
          .share = kTask == Task::kAverage ? axis.share<Real>(result) : 0,
          .own = own,
          .resumes = is_paired && !leads};
}

// Taps of the inner axis are loaded this many at a time. A lead batch takes the remainder.
JAXOPS_SHARED constexpr int batch_taps(Task task) { return task == Task::kScatter ? 2 : 3; }

// What a kernel may assume of the windows. Leaving out a loop frees many registers.
enum class Shape {
  kAny,
  kFlat,    // There is no middle axis.
  kNarrow,  // Nor more than a lead batch.
};

template <Task kTask, class Pixel, class Code, bool kPacked, Shape kShape>
class Walker {
 public:
  using Real = RealOf<Pixel>;

  __device__ Walker(const Walk& walk, Lanes<kPacked> lanes, int32_t y, int32_t x) : walk_(walk), lanes_(lanes) {
    const bool is_flat = kFlat || walk.problem.rank < 3;
    const Span ys = is_flat ? Span{0, 1} : middle().span(y, kAdjoint), xs = inner().span(x, kAdjoint);
    const int64_t channels = walk.problem.channels;
    source_ = lanes.source_start + (int64_t{ys.first} * inner().sources(kAdjoint) + xs.first) * channels;
    result_ = lanes.result_start + (int64_t{y} * inner().results(kAdjoint) + x) * channels;
    lines_ = xs.count || (kFlat && !kAdjoint) ? ys.count : 0;
    lead_taps_ = kNarrow ? xs.count : (xs.count - 1) % kBatch + 1;
    batches_ = kNarrow ? 0 : (xs.count - 1) / kBatch;
    for (int i = 0; i < kBatch; ++i) lead_offsets_[i] = lesser(i, lead_taps_ - 1) * walk.inner_step;

    first_y_ = ys.first, first_x_ = xs.first;
    if constexpr (has_codes(kTask)) {
      y_tap_ = is_flat ? 0 : kAdjoint ? middle().tap(ys.first, y) : middle().tap(y, ys.first);
      x_tap_ = kAdjoint ? inner().tap(xs.first, x) : inner().tap(x, xs.first);
    } else if constexpr (kTask == Task::kAverage) {
      shares_[0] = inner().template share<Real>(x) * (is_flat ? 1 : middle().template share<Real>(y));
    } else if constexpr (kTask == Task::kSpread) {
      for (int i = 0; i < kBatch; ++i) shares_[i] = inner().template share<Real>(xs.first + i * inner().period);
    }
  }

  __device__ void run(const RowPlan<Real>* plans, Range results, char* ring) const {
    auto values_at = [&](uint32_t slot) -> auto& { return *reinterpret_cast<Quad<Real>*>(ring + slot); };
    auto codes_at = [&](uint32_t slot) -> auto& {
      return *reinterpret_cast<uint32_t*>(ring + walk_.ring_bytes + slot / sizeof(Real));
    };
    // Before the end of the ring, the second wraps around to a huge number.
    auto after = [&](uint32_t slot) {
      return min(slot + walk_.ring_pitch, slot + walk_.ring_pitch - walk_.ring_bytes);
    };

    auto fold_ring = [&](Partial total, int32_t rows, RowPlan<Real>& plan) {
#pragma unroll kNarrow ? 1 : 2
      for (int32_t i = 0; i < rows; ++i, plan.slot = after(plan.slot)) {
        add_row(total, {values_at(plan.slot), has_codes(kTask) ? codes_at(plan.slot) : 0}, plan.tap);
      }
      return total;
    };
    auto start_at = [&](int32_t tap) { return start((tap + first_code()) * kEveryByte); };

    [[maybe_unused]] Partial shared;  // The last result, but for its own rows.
    int64_t result = result_ + results.begin * walk_.result_row;
    JAXOPS_ROLLED
    for (const RowPlan<Real>* end = plans + results.size(); plans != end; ++plans, result += walk_.result_row) {
      RowPlan<Real> plan = *plans;
      plan.slot += threadIdx.x * sizeof(Quad<Real>);
      [[maybe_unused]] Partial own;
      if (kPairsRows && plan.own) own = fold_ring(start_at(plan.tap), plan.own, plan);
      Partial total = kPairsRows && plan.resumes ? shared : fold_ring(start_at(plan.tap), plan.seen, plan);
      int64_t source = source_ + plan.source;
      JAXOPS_ROLLED
      for (; plan.fresh > 0; --plan.fresh, source += walk_.outer_step, plan.row += outer().step(kAdjoint)) {
        const Partial fresh = fold_row(source, plan.row);
        if (walk_.ring_rows) {
          values_at(plan.slot) = fresh.values;
          if (has_codes(kTask)) codes_at(plan.slot) = fresh.codes;
          plan.slot = after(plan.slot);
        }
        add_row(total, fresh, plan.tap);
      }
      if (kPairsRows) shared = {total.values, total.codes - outer().tap_period * kEveryByte};
      if (kPairsRows && plan.own) {
        combine(own, total.values, total.codes);
        total = own;
      }
      finish(total, plan.share, result);
    }
  }

 private:
  static constexpr bool kAdjoint = is_adjoint(kTask);
  static constexpr bool kFlat = kShape != Shape::kAny, kNarrow = kShape == Shape::kNarrow;
  static constexpr bool kPairsRows = is_maximum(kTask) && kShape == Shape::kFlat;
  static constexpr int kRowsAhead = 2;
  static constexpr uint32_t kEveryByte = 0x01010101;
  static constexpr int kBatch = batch_taps(kTask);

  struct Partial {
    Quad<Real> values;
    uint32_t codes;  // A byte for each lane. For kScatter, the tap of the outer axis.
  };

  __device__ const Axis& outer() const { return walk_.problem.axes[0]; }
  __device__ const Axis& middle() const { return walk_.problem.axes[1]; }
  __device__ const Axis& inner() const { return walk_.problem.axes[2]; }

  __device__ uint32_t code(int32_t y_tap, int32_t x_tap) const {
    return (x_tap * middle().taps + y_tap) * outer().taps;
  }
  __device__ uint32_t first_code() const { return kTask == Task::kArgMax ? code(y_tap_, x_tap_) : 0; }

  static __device__ int32_t next_tap(const Axis& axis, int32_t tap) {
    return kAdjoint ? axis.tap_in_next(tap) : tap + 1;
  }

  static __device__ Partial start(uint32_t codes) {
    const Real neutral = kNeutral<kTask, Real>;
    return {{neutral, neutral, neutral, neutral}, codes};
  }

  // Replaces one byte of `word` with a byte of `from`.
  static __device__ void set_byte(uint32_t& word, int byte, uint32_t from, int from_byte) {
    word = __byte_perm(word, from, 0x3210 + ((4 + from_byte - byte) << 4 * byte));
  }

  // A maximum or a plain sum. `codes` has a byte for each lane.
  static __device__ void combine(Partial& total, Quad<Real> values, uint32_t codes) {
    for (int i = 0; i < kLanes; ++i) {
      if constexpr (is_maximum(kTask)) {
        if (raise(total.values[i], values[i]) && kTask == Task::kArgMax) set_byte(total.codes, i, codes, i);
      } else {
        total.values[i] += values[i];
      }
    }
  }

  __device__ Partial fold_row(int64_t line, int32_t row) const {
    if (kPacked && !kNarrow && walk_.prefetch && row + kRowsAhead < outer().sources(kAdjoint)) {
      const Pixel* ahead = static_cast<const Pixel*>(walk_.problem.source) + line + kRowsAhead * walk_.source_row;
      asm volatile("prefetch.global.L2 [%0];" ::"l"(ahead));
    }
    Partial total = start(first_code() * kEveryByte);
    int32_t y_tap = y_tap_;
    JAXOPS_ROLLED
    for (int32_t j = 0; j < lines_; ++j, line += walk_.middle_step, y_tap = next_tap(middle(), y_tap)) {
      Real line_share = 0;
      if constexpr (kTask == Task::kSpread) {
        line_share = outer().template share<Real>(row);
        if (!kFlat && walk_.problem.rank == 3) {
          line_share *= middle().template share<Real>(first_y_ + j * middle().period);
        }
      }
      int32_t x_tap = x_tap_, x = first_x_;
      // With too few taps, the lead batch loads its last again, so that no load waits on a branch.
      fold_batch(
          total, lead_taps_, y_tap, x_tap, [&](int i) { return line + (i ? lead_offsets_[i] : 0); },
          [&](int i) { return line_share * shares_[i]; });
      int64_t at = line + lead_offsets_[kBatch - 1];
      x += (lead_taps_ - 1) * inner().period;
      JAXOPS_ROLLED
      for (int32_t batch = batches_; batch > 0; --batch) {
        fold_batch(
            total, kBatch, y_tap, x_tap, [&](int) { return at += walk_.inner_step; },
            [&](int) { return line_share * inner().template share<Real>(x += inner().period); });
      }
      if (kFlat) break;
    }
    return total;
  }

  template <class Offset, class Share>
  __device__ void fold_batch(Partial& total, int32_t taps, int32_t y_tap, int32_t& x_tap, Offset offset_of,
                             Share share_of) const {
    Quad<Pixel> pixels[kBatch];
    [[maybe_unused]] Quad<Code> codes[kBatch];
    for (int i = 0; i < kBatch; ++i) {
      const int64_t offset = offset_of(i);
      pixels[i] = lanes_.load(static_cast<const Pixel*>(walk_.problem.source) + offset);
      if constexpr (kTask == Task::kScatter) {
        codes[i] = lanes_.load(static_cast<const Code*>(walk_.problem.codes) + offset);
      }
    }
    for (int i = 0; i < kBatch; ++i) {
      const bool is_new = i == 0 || i < taps;
      Quad<Real> values = to_reals<Real>(pixels[i]);
      if constexpr (kTask == Task::kScatter) {
        take_chosen(total, values, codes[i], code(y_tap, x_tap), is_new ? outer().taps : 0);
      } else if constexpr (kTask == Task::kSpread) {
        const Real share = share_of(i);
        for (int lane = 0; lane < kLanes; ++lane) {
          if (is_new) total.values[lane] += values[lane] * share;
        }
      } else if (is_maximum(kTask) || is_new) {
        combine(total, kTask == Task::kArgMax ? without_negative_zeros(values) : values,
                code(y_tap, x_tap) * kEveryByte);
      }
      if (is_new) x_tap = next_tap(inner(), x_tap);
    }
  }

  // Adds the lanes whose code is among the `rows` that start at `first`: those that chose this thread's column.
  static __device__ void take_chosen(Partial& total, Quad<Real> values, Quad<Code> codes, uint32_t first,
                                     uint32_t rows) {
    for (int i = 0; i < kLanes; ++i) {
      uint32_t tap = codes[i] - first;
      // The same in one instruction.
      if constexpr (kPacked && sizeof(Code) == 1) tap = __dp4a(bit_cast<uint32_t>(codes), 1u << 8 * i, -first);
      if (tap < rows) {
        total.values[i] += values[i];
        set_byte(total.codes, i, tap, 0);
      }
    }
  }

  __device__ void add_row(Partial& total, Partial folded, int32_t& tap) const {
    if constexpr (kTask == Task::kScatter) {
      const uint32_t differences = folded.codes ^ tap * kEveryByte;
      for (int i = 0; i < kLanes; ++i) {
        if (!(differences & 0xffu << 8 * i)) total.values[i] += folded.values[i];
      }
    } else {
      combine(total, folded.values, folded.codes + tap * kEveryByte);
    }
    tap = next_tap(outer(), tap);
  }

  __device__ void finish(Partial total, Real row_share, int64_t offset) const {
    if constexpr (kTask == Task::kAverage) {
      for (int i = 0; i < kLanes; ++i) total.values[i] *= shares_[0] * row_share;
    } else if (is_maximum(kTask) && walk_.problem.relu) {
      for (int i = 0; i < kLanes; ++i) {
        if (!rectify(total.values[i])) total.codes |= uint32_t{kNoCode<uint8_t>} << 8 * i;
      }
    }
    lanes_.template store_result<kTask, Pixel>(walk_.problem, offset, total.values);
    if constexpr (kTask == Task::kArgMax) {
      lanes_.store(static_cast<uint8_t*>(walk_.problem.codes) + offset, bit_cast<Quad<uint8_t>>(total.codes));
    }
  }

  const Walk& walk_;
  const Lanes<kPacked> lanes_;
  int64_t source_, result_;      // Where the column starts, in values.
  int32_t lines_;                // Sources along the middle axis.
  int32_t lead_taps_, batches_;  // Those along the inner axis.
  int64_t lead_offsets_[kBatch];
  int32_t first_y_, first_x_;      // The first sources,
  int32_t y_tap_ = 0, x_tap_ = 0;  // and their taps.
  Real shares_[kBatch];            // For kSpread, of the lead batch. For kAverage, the column's.
};

}  // namespace jaxops::cuda
