// Adds a row of windows to the cells that their codes name.
#pragma once

#include <vector>

#include "pooling/cpu/rows.h"

namespace jaxops::cpu::JAXOPS_ISA {

// A tile's sums are dense, and it must be whole along every spatial axis but the first. A cell outside the tile is then
// outside its sums.
template <class Pixel, class Code>
class RowScatter {
 public:
  using Real = RealOf<Pixel>;

  explicit RowScatter(const PoolProblem& problem)
      : problem_(problem), tap_count_(sizeof(Code) == 1 ? problem.taps() : 0) {}

  void start(const Tile& tile) {
    std::copy_n(tile.results, 3, cells_);
    pitches_[2] = tile.channels.size();
    for (int i = 1; i >= 0; --i) pitches_[i] = pitches_[i + 1] * cells_[i + 1].size();
    size_ = pitches_[0] * cells_[0].size();
    if (const std::pair key(cells_[2], pitches_[2]); std::exchange(planned_for_, key) == key) return;

    starts_.clear();
    for (int32_t x = tile.sources[2].begin; x < tile.sources[2].end; ++x) starts_.push_back(start_of(2, x));
    std::fill_n(taps_, std::size(taps_), kFarAway);
    const Axis* axes = problem_.axes;
    for (int code = 0; code < tap_count_; ++code) {
      taps_[code] = distance(0, code % axes[0].taps) + distance(1, code / axes[0].taps % axes[1].taps) +
                    distance(2, code / problem_.code_step(2));
    }
    reach_ = pitches_[1] + distance(0, axes[0].taps - 1) + distance(1, axes[1].taps - 1);
  }

  int64_t size() const { return size_; }
  int64_t start_of(int axis, int32_t window) const {
    return (problem_.axes[axis].start(window) - cells_[axis].begin) * pitches_[axis];
  }
  int64_t reach() const { return reach_; }  // From a row's start to the end of the cells that it can name.

  // `offset` is the row's in the source, and `start` in the sums. kStraddles is for windows that reach other tiles too.
  template <bool kStraddles>
  [[gnu::noinline]] void add(int64_t offset, int64_t start, Real* sums, Prefetcher prefetcher) const {
    const Pixel* values = static_cast<const Pixel*>(problem_.source) + offset;
    const Code* codes = static_cast<const Code*>(problem_.codes) + offset;
    const uint64_t size = size_;
    const int64_t channels = pitches_[2], tap_pitch = distance(2, 1), windows = starts_.size(),
                  *starts = starts_.data();
    [[maybe_unused]] Real spares[16] = {};  // They take what other tiles own, in turn so that no addition waits.
    auto add_value = [&](int64_t corner, int64_t i) {
      const Code code = codes[i];
      const uint64_t at = corner + (sizeof(Code) == 1       ? taps_[code]
                                    : code == kNoCode<Code> ? kFarAway
                                                            : code * tap_pitch);
      if constexpr (kStraddles) {
        uintptr_t is_inside = -uintptr_t{at < size};
        asm("" : "+r"(is_inside));  // Keeps the compiler from branching, which the codes would defeat.
        const uintptr_t spare = reinterpret_cast<uintptr_t>(spares + i % std::size(spares));
        const uintptr_t cell = reinterpret_cast<uintptr_t>(sums) + at * sizeof(Real);
        *reinterpret_cast<Real*>(spare + ((cell - spare) & is_inside)) += to_real<Real>(values[i]);
      } else if (at < size) {
        sums[at] += to_real<Real>(values[i]);
      }
    };
    if (problem_.channels == 1) {
      for (int64_t x = 0; x < windows; ++x) add_value(start + starts[x], x);
      return;
    }

    prefetcher.spread_over(windows);
    const int64_t ahead = ceil_div<int64_t>(kAheadBytes / sizeof(Real) / 2, channels) * problem_.channels;
    for (int64_t x = 0; x < windows; ++x, values += problem_.channels, codes += problem_.channels) {
      prefetcher.step();
      for (int64_t i = 0; i + kLineValues <= channels; i += kLineValues) {
        __builtin_prefetch(values + ahead + i);
        __builtin_prefetch(codes + ahead + i);
      }
      const int64_t corner = start + starts[x];
      for (int64_t channel = 0; channel < channels; ++channel) add_value(corner + channel, channel);
    }
  }

 private:
  static constexpr int64_t kLineValues = kLineBytes / sizeof(Pixel);
  static constexpr int64_t kFarAway = int64_t{1} << 62;

  int64_t distance(int axis, int32_t taps) const { return taps * problem_.axes[axis].dilation * pitches_[axis]; }

  const PoolProblem& problem_;
  const int tap_count_;
  Range cells_[3];
  int64_t pitches_[3], size_, reach_;  // Of the sums.
  std::pair<Range, int64_t> planned_for_ = {};
  std::vector<int64_t> starts_;  // Of the windows within a row.
  int64_t taps_[256];            // From a window's start to the cell that each code names.
};

}  // namespace jaxops::cpu::JAXOPS_ISA
