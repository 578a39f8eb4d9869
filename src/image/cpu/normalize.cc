// Normalization, a block of pixels at a time. Reordering and narrowing are separate steps within the first-level
// cache, so that the types and layouts need no code for each combination.
#include <vector>

#include "cpu/pixel_vectors.h"
#include "image/cpu/kernels.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

constexpr int64_t kBlockValues = 1536;
constexpr int64_t kValuesPerTask = 1 << 16;
constexpr int64_t kPrefetchBytes = 2048;

template <int64_t kChannels, class Word>
void reorder(const Word* __restrict from, Word* __restrict to, int64_t pixels, int64_t channels, int64_t plane,
             bool from_planar) {
  if (kChannels) channels = kChannels;  // A constant lets the compiler use shuffles.
  if (from_planar) {
    for (int64_t i = 0; i < pixels; ++i) {
      for (int64_t c = 0; c < channels; ++c) to[i * channels + c] = from[c * plane + i];
    }
  } else {
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (int64_t i = 0; i < pixels; ++i) {
      for (int64_t c = 0; c < channels; ++c) to[c * plane + i] = from[i * channels + c];
    }
  }
}

// Between pixels whose channels are neighbours, and planes that are `plane` values apart.
void reorder(const void* from, void* to, int value_bytes, int64_t pixels, int64_t channels, int64_t plane,
             bool from_planar) {
  auto as = [&]<class Word>(Word) {
    auto* run = channels == 2   ? reorder<2, Word>
                : channels == 3 ? reorder<3, Word>
                : channels == 4 ? reorder<4, Word>
                                : reorder<0, Word>;
    run(static_cast<const Word*>(from), static_cast<Word*>(to), pixels, channels, plane, from_planar);
  };
  value_bytes == 1 ? as(uint8_t{}) : value_bytes == 2 ? as(uint16_t{}) : value_bytes == 4 ? as(float{}) : as(double{});
}

template <class Real>
class BlockNormalizer {
 public:
  BlockNormalizer(const NormalizeProblem& problem, const ReadBlock& read, int64_t block_pixels)
      : problem_(problem), read_(read) {
    int64_t values = block_pixels * problem.channels;
    means_.resize(problem.planar_result ? problem.channels : values + kLanes<Real>);
    gains_.resize(means_.size());
    if (problem.planar_source != problem.planar_result) reordered_.resize(values);
    if (read) block_.resize(2 * values);
  }

  void run(int64_t image, int64_t first, int64_t pixels) {
    read_statistics(image);
    const int64_t channels = problem_.channels, source_bytes = size_of(problem_.source_type);
    const char* source = read_block(image, first, pixels);
    int64_t plane = problem_.pixels;
    const char* upcoming = source + kPrefetchBytes;
    if (problem_.planar_source != problem_.planar_result) {
      if (problem_.planar_result) plane = pixels, upcoming = source + pixels * channels * source_bytes;
      reorder(source, reordered_.data(), source_bytes, pixels, channels, plane, problem_.planar_source);
      source = reinterpret_cast<const char*>(reordered_.data());
    }

    if (!problem_.planar_result) {
      auto statistics = [means = means_.data(), gains = gains_.data()](int64_t i) {
        return std::pair{load(means + i), load(gains + i)};
      };
      return convert(source, upcoming, (image * problem_.pixels + first) * channels, pixels * channels, statistics);
    }
    for (int64_t c = 0; c < channels; ++c) {
      auto statistics = [both = std::pair{splat(means_[c]), splat(gains_[c])}](int64_t) { return both; };
      const int64_t start = c * plane * source_bytes;
      convert(source + start, upcoming + start, (image * channels + c) * problem_.pixels + first, pixels, statistics);
    }
  }

 private:
  const char* read_block(int64_t image, int64_t first, int64_t pixels) {
    const int64_t step = (problem_.planar_source ? 1 : problem_.channels) * size_of(problem_.source_type);
    if (!read_) return problem_.source.item<char>(image) + first * step;
    read_(image * problem_.pixels + first, pixels, block_.data());
    return reinterpret_cast<const char*>(block_.data());
  }

  // With the channels last, they are repeated for each pixel of a block.
  void read_statistics(int64_t image) {
    auto mean = problem_.mean.item<Real>(image), std = problem_.std.item<Real>(image);
    if (std::exchange(read_from_, {mean.values, std.values}) == std::pair{mean.values, std.values}) return;
    for (int64_t c = 0; c < problem_.channels; ++c) means_[c] = mean[c], gains_[c] = 1 / std[c];
    repeat(means_.data(), problem_.channels, means_.size());
    repeat(gains_.data(), problem_.channels, gains_.size());
  }

  // Normalizes `count` neighbouring values into the result, from its value `offset` on. Meanwhile it fetches as many
  // `upcoming` ones.
  template <class Statistics>
  void convert(const void* source, const void* upcoming, int64_t offset, int64_t count, Statistics statistics) {
    const bool narrows = size_of(problem_.result_type) != sizeof(Real);
    const int64_t step = narrows ? kBlockValues : count;
    alignas(kVectorBytes) Real wide[kBlockValues];
    for (int64_t first = 0; first < count; first += step) {
      int64_t length = std::min(step, count - first);
      visit_pixel<Real>(problem_.source_type, [&]<class Pixel>(Pixel) {
        normalize_values(static_cast<const Pixel*>(source), static_cast<const Pixel*>(upcoming),
                         narrows ? wide : static_cast<Real*>(problem_.result) + offset, first, length, statistics);
      });
      if (!narrows) return;
      visit_byte_or_float<Real>(problem_.result_type, [&]<class Pixel>(Pixel) {
        narrow_values(wide, static_cast<Pixel*>(problem_.result) + offset + first, length);
      });
    }
  }

  template <class Pixel, class Statistics>
  void normalize_values(const Pixel* source, const Pixel* upcoming, Real* result, int64_t first, int64_t count,
                        Statistics statistics) const {
    const Normalizer<Real> normalizer(problem_.divide_by_255);
    auto normalized = [&](Vector<Real> values, int64_t i) {
      auto [mean, gain] = statistics(first + i);
      return normalizer(values, mean, gain);
    };
    source += first;
    int64_t i = 0;
    for (; i + kLanes<Real> <= count; i += kLanes<Real>) {
      __builtin_prefetch(upcoming + first + i);
      __builtin_prefetch(result + i + kPrefetchBytes / sizeof(Real), 1);
      store(result + i, normalized(load_pixels<Real>(source + i), i));
    }
    if (i < count) store_pixels<Real>(result + i, normalized(load_pixels<Real>(source + i, count - i), i), count - i);
  }

  const NormalizeProblem& problem_;
  const ReadBlock& read_;
  std::vector<Real> means_, gains_, block_, reordered_;
  std::pair<const Real*, const Real*> read_from_{};
};

}  // namespace

void normalize(const NormalizeProblem& given, const Threads& threads, const ReadBlock& read) {
  NormalizeProblem problem = given;
  if (problem.is_uniform() && !problem.planar_source && !problem.planar_result) {
    problem.pixels *= std::exchange(problem.images, 1);
  }
  // Planes that need no reordering need no buffer, so their runs can be longer.
  int64_t block_pixels = ceil_div(kBlockValues, problem.channels);
  if (problem.planar_source != problem.planar_result) block_pixels = std::max<int64_t>(block_pixels, 64);
  if (problem.planar_source && problem.planar_result) block_pixels = 8 * kBlockValues;
  block_pixels = std::min(block_pixels >= 64 ? block_pixels / 64 * 64 : block_pixels, problem.pixels);
  const int64_t blocks = ceil_div(problem.pixels, block_pixels);
  const int64_t grain = kValuesPerTask / (block_pixels * problem.channels);

  visit_compute_type(problem.source_type, problem.result_type, [&]<class Real>(Real) {
    parallel_for(threads, problem.images * blocks, grain, [&](int64_t begin, int64_t end) {
      BlockNormalizer<Real> normalizer(problem, read, block_pixels);
      for (int64_t block = begin; block < end; ++block) {
        int64_t first = block % blocks * block_pixels;
        normalizer.run(block / blocks, first, std::min(block_pixels, problem.pixels - first));
      }
    });
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
