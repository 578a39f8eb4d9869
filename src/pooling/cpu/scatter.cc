// The gradient of a maximum. Each tile takes the windows that reach it in row-major order, so the order of additions
// does not depend on the tiling.
#include <cstring>
#include <vector>

#include "pooling/cpu/kernels.h"
#include "pooling/cpu/rows.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

// Tiles must be whole along every spatial axis but the first. A cell outside one is then outside its sums.
template <class Pixel, class Code>
class Scatterer {
 public:
  explicit Scatterer(const PoolProblem& problem) : problem_(problem) {}

  void operator()(const Tile& tile) {
    const Axis* axes = problem_.axes;
    channels_ = tile.channels.size();
    pitches_[2] = channels_;
    for (int i = 1; i >= 0; --i) pitches_[i] = pitches_[i + 1] * tile.results[i + 1].size();
    size_ = pitches_[0] * tile.results[0].size();
    Real* const buffer = buffer_.resize(channels_ + (is_in_place() ? 0 : size_), false).values;
    spare_ = buffer;
    std::fill_n(spare_, channels_, 0);
    tabulate_taps();
    auto start = [&](int i, int32_t window) { return (axes[i].start(window) - tile.results[i].begin) * pitches_[i]; };
    if (const std::pair key(tile.results[2], channels_); std::exchange(started_for_, key) != key) {
      starts_.clear();
      for (int32_t x = tile.sources[2].begin; x < tile.sources[2].end; ++x) starts_.push_back(start(2, x));
    }

    for (int64_t plane = tile.planes.begin; plane < tile.planes.end; ++plane) {
      const int64_t offset = row_offset(problem_, tile, true, plane, tile.results[0].begin, tile.results[1].begin);
      Real* sums = is_in_place() ? static_cast<Real*>(problem_.result) + offset : buffer + channels_;
      // Cells are cleared just before a window reaches them, so that they are still in the cache.
      int64_t cleared = 0;
      auto clear_up_to = [&](int64_t end) {
        if (end <= cleared) return;
        end = lesser(greater(end, cleared + kClearValues), size_);
        std::memset(sums + cleared, 0, (end - cleared) * sizeof(Real));
        cleared = end;
      };
      for (int32_t z = tile.sources[0].begin; z < tile.sources[0].end; ++z) {
        for (int32_t y = tile.sources[1].begin; y < tile.sources[1].end; ++y) {
          const int64_t row_start = start(0, z) + start(1, y);
          clear_up_to(row_start + (starts_.empty() ? 0 : starts_.back()) + last_tap_ + channels_);
          add_row(row_offset(problem_, tile, false, plane, z, y), row_start, sums);
        }
      }
      clear_up_to(size_);
      if (is_in_place()) continue;
      const int64_t rows = int64_t{tile.results[0].size()} * tile.results[1].size();
      ResultRows(problem_, tile, plane, tile.results[0].begin, tile.results[1].begin, rows).write(Coded<Real>{sums}, pitches_[1]);
    }
  }

 private:
  using Real = RealOf<Pixel>;
  static constexpr int kStep = kLanes<Real>;
  static constexpr int64_t kFarAway = int64_t{1} << 62, kClearValues = 2048;

  bool is_in_place() const { return std::is_same_v<Pixel, Real> && channels_ == problem_.channels; }

  void tabulate_taps() {
    const Axis* axes = problem_.axes;
    auto distance = [&](int i, int32_t taps) { return taps * axes[i].dilation * pitches_[i]; };
    last_tap_ = distance(0, axes[0].taps - 1) + distance(1, axes[1].taps - 1) + distance(2, axes[2].taps - 1);
    if (sizeof(Code) > 1 || std::exchange(tabulated_channels_, channels_) == channels_) return;
    std::fill_n(taps_, std::size(taps_), kFarAway);
    tap_count_ = 0;
    for (int32_t x = 0; x < axes[2].taps; ++x) {
      for (int32_t y = 0; y < axes[1].taps; ++y) {
        for (int32_t z = 0; z < axes[0].taps; ++z) taps_[tap_count_++] = distance(0, z) + distance(1, y) + distance(2, x);
      }
    }
  }

  [[gnu::noinline]] void add_row(int64_t offset, int64_t row_start, Real* sums) const {
    const Pixel* values = static_cast<const Pixel*>(problem_.source) + offset;
    const Code* codes = static_cast<const Code*>(problem_.codes) + offset;
    const uint64_t size = size_;
    Real* const spare = spare_;
    const int64_t channels = channels_, tap_pitch = problem_.axes[2].dilation * channels, pixel_pitch = problem_.channels;
    auto cell = [&](uint64_t at) { return at < size ? sums + at : spare; };
    auto add = [&](int64_t start, int64_t i) {
      const Code code = codes[i];
      const int64_t tap = sizeof(Code) == 1 ? taps_[code] : code == kNoCode<Code> ? kFarAway : code * tap_pitch;
      *opaque_choice(uint64_t(start + tap) < size, sums + start + tap, spare) += to_real<Real>(values[i]);
    };
    const int64_t windows = starts_.size(), *starts = starts_.data();
    if (pixel_pitch == 1) {
#pragma GCC unroll 4
      for (int64_t x = 0; x < windows; ++x) add(row_start + starts[x], x);
      return;
    }
    // With few taps, it is quicker to offer a vector of channels to each.
    const int taps = tap_count_;
    const int64_t in_vectors = sizeof(Code) == 1 && taps <= 2 * kStep ? channels / kStep * kStep : 0;
    for (int64_t x = 0; x < windows; ++x, values += pixel_pitch, codes += pixel_pitch) {
      const int64_t start = row_start + starts[x];
      int64_t channel = 0;
      auto offer = [&]<int kVectors>(Constant<kVectors>) __attribute__((always_inline)) {
        for (; channel + kVectors * kStep <= in_vectors; channel += kVectors * kStep) {
          Vector<Real> offered[kVectors], chosen[kVectors], code = {};
#pragma GCC unroll 4
          for (int i = 0; i < kVectors; ++i) {
            offered[i] = load_pixels<Real>(values + channel + i * kStep);
            chosen[i] = load_pixels<Real>(codes + channel + i * kStep);
          }
          for (int tap = 0; tap < taps; ++tap, code += 1) {
            Real* to = cell(start + taps_[tap]) + channel;
#pragma GCC unroll 4
            for (int i = 0; i < kVectors; ++i) store(to + i * kStep, load(to + i * kStep) + (chosen[i] == code ? offered[i] : 0));
          }
        }
      };
      offer(Constant<4>{});
      offer(Constant<1>{});
#pragma GCC unroll 4
      for (; channel < channels; ++channel) add(start + channel, channel);
    }
  }

  // Without a branch, which the codes would defeat.
  static Real* opaque_choice(bool first, Real* a, Real* b) {
    asm("" : "+r"(a));
    return first ? a : b;
  }

  const PoolProblem& problem_;
  Buffer<Real> buffer_;
  Real* spare_;                           // A pixel that takes what belongs to no cell of the tile.
  int64_t channels_, pitches_[3], size_;  // Of the sums.
  std::vector<int64_t> starts_;           // Of the windows within a row.
  std::pair<Range, int64_t> started_for_ = {};
  int64_t taps_[256], last_tap_;  // From a window's start to the cell that each code names.
  int tap_count_ = 0;
  int64_t tabulated_channels_ = 0;
};

}  // namespace

void scatter(const PoolProblem& given, const Threads& threads) {
  using enum Tiling::Cut;
  const PoolProblem problem = with_planes_joined(given);
  const auto first_axis = static_cast<Tiling::Cut>(3 - problem.rank);
  // Sums that go straight into the result need no room in the cache.
  const double cached_values = size_of(problem.source_type) >= 4 && problem.rank > 1 ? 1 << 22 : 64 * 1024;
  const Tiling tiling(problem, threads, {kPlanes, first_axis, kChannels}, cached_values,
                      [](const Tiling::Sizes& results, const Tiling::Sizes&) {
                        return results[kDepth] * results[kHeight] * results[kWidth] * results[kChannels];
                      });
  visit_pooled<Task::kScatter>(problem.source_type, [&]<class Pixel>(Pixel) {
    problem.wide_codes ? tiling.for_each(threads, [&] { return Scatterer<Pixel, uint32_t>(problem); })
                       : tiling.for_each(threads, [&] { return Scatterer<Pixel, uint8_t>(problem); });
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
