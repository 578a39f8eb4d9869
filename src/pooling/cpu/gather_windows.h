// Gathers the gradient of a maximum for few channels, with neighbouring windows in the lanes of a vector.
//
// The stride along a row is 1, or 2 with one channel. The even and the odd cells are then summed apart.
#pragma once

#include "pooling/cpu/links.h"

namespace jaxops::cpu::JAXOPS_ISA {

inline constexpr int kWindowVectors = 4;  // In a chunk, which is taken at once.

template <class Pixel>
class WindowGatherer : public TileWorker {
 public:
  explicit WindowGatherer(const PoolProblem& problem)
      : problem_(problem),
        sources_(static_cast<const Pixel*>(problem.source)),
        codes_(static_cast<const uint8_t*>(problem.codes)),
        stride_(problem.axes[2].pace(1)),
        width_(problem.axes[2].windows * problem.channels),
        size_(problem.planes * problem.windows() * problem.channels) {
    std::fill_n(fence_, std::size(fence_), kMaxShortTaps + 1);
    std::fill_n(fence_ + kChunk, lesser<int64_t>(width_, kChunk), 0);
  }

  void operator()(const Tile& tile) override {
    if (std::exchange(planned_for_, tile.results[2]) != tile.results[2]) plan(tile.results[2]);
    const int64_t length = tile.results[2].size() * problem_.channels;
    const int32_t at_once = ceil_div(kBatchValues, length), height = tile.results[1].size();
    Real* const sums = buffer_.resize(at_once * length + 2 * kChunk, false).values;
    for (int64_t plane = tile.planes.begin; plane < tile.planes.end; ++plane) {
      int32_t waiting = 0;
      rows_.for_each(problem_, tile, plane, [&](int32_t z, int32_t y, int64_t result, Links rows) {
        gather_row(rows, sums + waiting++ * length, length, static_cast<const Pixel*>(problem_.result) + result);
        if (waiting < at_once && y + 1 < height) return;
        ResultRows(problem_, tile, plane, z, y + 1 - waiting, waiting).write(Coded<Real>{sums}, length);
        waiting = 0;
      });
    }
  }

 private:
  using Real = RealOf<Pixel>;
  using Code = CodeOf<Real>;
  static constexpr int kStep = kLanes<Real>, kChunk = kWindowVectors * kStep;
  static constexpr int64_t kBatchValues = 1024;  // Short rows are written together, up to about this size.

  // What one tap gives to one chunk of cells.
  struct Step {
    int64_t first;  // Counts values from the start of a row of windows. It may lie outside.
    int32_t code;
    int32_t fence;  // Where its lanes start in `fence_`.
  };

  // Lists the steps of each chunk in turn, and within it of each phase.
  [[gnu::noinline]] void plan(Range cells) {
    const Axis& axis = problem_.axes[2];
    const int64_t inside = lesser<int64_t>(width_, kChunk);
    steps_.clear();
    for (int64_t start = 0; start * stride_ < cells.size() * problem_.channels; start += kChunk) {
      for (int phase = 0; phase < 2; ++phase) {
        counts_[phase] = 0;
        for (int32_t tap = 0; tap < axis.taps && phase < stride_; ++tap) {
          const int64_t distance = int64_t{cells.begin} + phase + axis.low - tap * axis.dilation;
          if (distance % stride_) continue;
          const int64_t first = distance / stride_ * problem_.channels + start;
          const int32_t shift =
              first < 0 ? greater<int64_t>(first, -kChunk) : clamp<int64_t>(first - width_ + inside, 0, inside);
          steps_.push_back({first, tap * problem_.code_step(2), kChunk + shift});
          ++counts_[phase];
        }
      }
    }
  }

  // It may write up to two chunks past the sums, and only prefetches the result.
  [[gnu::always_inline]] void gather_row(Links rows, Real* sums, int64_t length, const Pixel* result) const {
    const Pixel* const sources = sources_;
    const uint8_t* const stored_codes = codes_;
    const int64_t last_start = size_ - kChunk;
    const Step* step = steps_.data();
    auto gather = [&](int count, Vector<Real>* totals) __attribute__((always_inline)) {
      for (const Step* end = step + count; step != end; ++step) {
        Vector<Code> wanted[kWindowVectors];
#pragma GCC unroll 4
        for (int i = 0; i < kWindowVectors; ++i)
          wanted[i] = load(fence_ + step->fence + i * kStep) + splat<Code>(step->code);
        for (const Link& row : rows) {
          const int64_t at = row.offset + step->first;
          const Pixel* values = sources + at;
          const uint8_t* codes = stored_codes + at;
          Pixel padded_values[kChunk];
          uint8_t padded_codes[kChunk];
          if (at < 0 || at > last_start) [[unlikely]] {
            values = copy_chunk(sources, at, padded_values);
            codes = copy_chunk(stored_codes, at, padded_codes);
          }
#pragma GCC unroll 4
          for (int i = 0; i < kWindowVectors; ++i) {
            totals[i] = add_where_equal(totals[i], load_pixels<Real>(values + i * kStep),
                                        load_widened<Code>(codes + i * kStep), wanted[i] + splat<Code>(row.code));
          }
        }
      }
    };
    const int stride = stride_, even_steps = counts_[0], odd_steps = counts_[1];
    for (const Real* end = sums + length; sums < end; result += stride * kChunk) {
      for (const Link& row : rows) {
        if (!row.is_new) continue;
        prefetch_ahead(sources + row.offset + step->first, kChunk);
        prefetch_ahead(stored_codes + row.offset + step->first, 1);
      }
      Vector<Real> evens[kWindowVectors] = {}, odds[kWindowVectors] = {};
      prefetch_ahead(result, kChunk);
      gather(even_steps, evens);
      if (stride == 1) {
#pragma GCC unroll 4
        for (int i = 0; i < kWindowVectors; ++i, sums += kStep) store(sums, evens[i]);
        continue;
      }
      prefetch_ahead(result + kChunk, kChunk);
      gather(odd_steps, odds);
#pragma GCC unroll 4
      for (int i = 0; i < kWindowVectors; ++i, sums += 2 * kStep) {
        const auto [first, second] = interleave(evens[i], odds[i]);
        store(sums, first);
        store(sums + kStep, second);
      }
    }
  }

  // For a chunk that passes an end of the array.
  template <class T>
  [[gnu::cold, gnu::noinline]] const T* copy_chunk(const T* array, int64_t at, T* to) const {
    for (int i = 0; i < kChunk; ++i) to[i] = array[clamp<int64_t>(at + i, 0, size_ - 1)];
    return to;
  }

  const PoolProblem& problem_;
  const Pixel* const sources_;
  const uint8_t* const codes_;
  const int stride_;
  const int64_t width_, size_;  // Of a row of windows and of all, in values.
  // Lanes outside a row read its neighbours. This adds to the code that they look for, so that no window has it.
  alignas(kLineBytes) Code fence_[3 * kChunk];
  Range planned_for_ = {};
  std::vector<Step> steps_;
  int counts_[2];  // Of the steps of each phase in a chunk.
  RowLinks rows_;
  Buffer<Real> buffer_;
};

}  // namespace jaxops::cpu::JAXOPS_ISA
