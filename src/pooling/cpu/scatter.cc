// The gradient of a maximum. Each tile takes the windows that reach it in row-major order, so the order of additions
// does not depend on the tiling.
#include <vector>

#include "pooling/cpu/kernels.h"
#include "pooling/cpu/rows.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

// Tiles must be whole along every spatial axis but the first. A cell outside one is then outside its buffer.
template <class Pixel, class Code>
class Scatterer {
 public:
  explicit Scatterer(const PoolProblem& problem) : problem_(problem) {}

  void operator()(const Tile& tile) {
    const Axis* axes = problem_.axes;
    const int64_t channels = tile.channels.size();
    pitches_[2] = channels;
    for (int i = 1; i >= 0; --i) pitches_[i] = pitches_[i + 1] * tile.results[i + 1].size();
    size_ = pitches_[0] * tile.results[0].size();
    const Coded<Real> sums = buffer_.resize(size_ + 1, false);
    tabulate_taps();

    auto start = [&](int i, int32_t window) { return (axes[i].start(window) - tile.results[i].begin) * pitches_[i]; };
    starts_.clear();
    for (int32_t x = tile.sources[2].begin; x < tile.sources[2].end; ++x) starts_.push_back(start(2, x));

    for (int64_t plane = tile.planes.begin; plane < tile.planes.end; ++plane) {
      std::fill_n(sums.values, size_ + 1, 0);
      for (int32_t z = tile.sources[0].begin; z < tile.sources[0].end; ++z) {
        for (int32_t y = tile.sources[1].begin; y < tile.sources[1].end; ++y) {
          add_row(row_offset(problem_, tile, false, plane, z, y), start(0, z) + start(1, y), channels, sums.values);
        }
      }
      const int64_t offset = row_offset(problem_, tile, true, plane, tile.results[0].begin, tile.results[1].begin);
      write_pixels(problem_, tile, sums, offset, size_ / channels);
    }
  }

 private:
  using Real = RealOf<Pixel>;
  static constexpr int64_t kFarAway = int64_t{1} << 62;

  void tabulate_taps() {
    if (sizeof(Code) > 1 || tabulated_channels_ == pitches_[2]) return;
    tabulated_channels_ = pitches_[2];
    const Axis* axes = problem_.axes;
    std::fill_n(taps_, std::size(taps_), kFarAway);
    int64_t* tap = taps_;
    auto distance = [&](int i, int32_t taps) { return taps * axes[i].dilation * pitches_[i]; };
    for (int32_t z = 0; z < axes[0].taps; ++z) {
      for (int32_t y = 0; y < axes[1].taps; ++y) {
        for (int32_t x = 0; x < axes[2].taps; ++x) *tap++ = distance(0, z) + distance(1, y) + distance(2, x);
      }
    }
  }

  [[gnu::noinline]] void add_row(int64_t offset, int64_t row_start, int64_t channels, Real* __restrict sums) const {
    const Pixel* values = static_cast<const Pixel*>(problem_.source) + offset;
    const Code* codes = static_cast<const Code*>(problem_.codes) + offset;
    const uint64_t spare = size_;  // Takes what belongs to no cell of the tile.
    const int64_t tap_pitch = problem_.axes[2].dilation * channels, pixel_pitch = problem_.channels;
    auto add = [&](int64_t start, int64_t i) {
      const Code code = codes[i];
      const int64_t tap = sizeof(Code) == 1 ? taps_[code] : code == kNoCode<Code> ? kFarAway : code * tap_pitch;
      sums[lesser<uint64_t>(start + tap, spare)] += to_real<Real>(values[i]);
    };
    const int64_t windows = starts_.size(), *starts = starts_.data();
    if (pixel_pitch == 1) {
#pragma GCC unroll 4
      for (int64_t x = 0; x < windows; ++x) add(row_start + starts[x], x);
      return;
    }
    for (int64_t x = 0; x < windows; ++x, values += pixel_pitch, codes += pixel_pitch) {
      const int64_t start = row_start + starts[x];
#pragma GCC unroll 4
      for (int64_t channel = 0; channel < channels; ++channel) add(start + channel, channel);
    }
  }

  const PoolProblem& problem_;
  Buffer<Real> buffer_;
  int64_t pitches_[3], size_;    // Of the buffer.
  std::vector<int64_t> starts_;  // Of the windows within a row.
  int64_t taps_[256];            // From a window's start to the cell that each code names.
  int64_t tabulated_channels_ = 0;
};

}  // namespace

void scatter(const PoolProblem& problem, const Threads& threads) {
  using enum Tiling::Cut;
  constexpr double kCachedValues = 64 * 1024;
  const auto first_axis = static_cast<Tiling::Cut>(3 - problem.rank);
  const Tiling tiling(problem, threads, {kPlanes, first_axis, kChannels}, kCachedValues,
                      [](const Tiling::Sizes& results, const Tiling::Sizes&) {
                        return results[kDepth] * results[kHeight] * results[kWidth] * results[kChannels];
                      });
  auto run = [&]<class Pixel, class Code>(Pixel, Code) {
    parallel_for(threads, tiling.count(), 1, [&](int64_t begin, int64_t end) {
      Scatterer<Pixel, Code> scatterer(problem);
      for (int64_t i = begin; i < end; ++i) scatterer(tiling[i]);
    });
  };
  visit_pooled<Task::kScatter>(problem.source_type,
                               [&](auto pixel) { problem.wide_codes ? run(pixel, uint32_t{}) : run(pixel, uint8_t{}); });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
