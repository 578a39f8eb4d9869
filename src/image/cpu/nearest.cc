// Resampling to the nearest pixels, which reads no others.
#include "cpu/pixel_vectors.h"
#include "image/cpu/kernels.h"
#include "image/cpu/tables.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

constexpr int64_t kBytesPerTask = 1 << 17;

// The result, before anything is done to its values. Its pixels count through the rows of the whole batch.
class NearestPixels {
 public:
  NearestPixels(const ResampleProblem& problem, const Threads& threads)
      : problem_(problem),
        tables_(problem, threads),
        pixel_bytes_(problem.copied_bytes ? problem.copied_bytes : problem.channels * size_of(problem.source_type)) {
    [&]<int64_t... kBytes>(std::integer_sequence<int64_t, kBytes...>) {
      ((copy_ = pixel_bytes_ == kBytes ? &NearestPixels::copy_sized<kBytes> : copy_), ...);
    }(std::integer_sequence<int64_t, 1, 2, 3, 4, 6, 8, 12, 16>{});
  }

  // In the source's type, with zeros outside the result's region. Returns whether there were any such pixels.
  bool copy(int64_t first, int64_t pixels, void* result) const {
    return (this->*copy_)(first, pixels, static_cast<char*>(result));
  }

  template <class Real>
  void read_block(int64_t first, int64_t pixels, Real* block) const {
    const int64_t channels = problem_.channels, values = pixels * channels;
    const bool widens = size_of(problem_.source_type) < int{sizeof(Real)};
    const bool has_padding = copy(first, pixels, widens ? block + values : block);
    visit_byte_or_float<Real>(problem_.source_type, [&]<class Pixel>(Pixel) {
      if (widens) widen_values(reinterpret_cast<const Pixel*>(block + values), block, values);
    });
    auto pad = [&](int64_t offset, int64_t count, int64_t image) {
      const auto fill = problem_.fill.item<Real>(image);
      for (int64_t c = 0; c < channels; ++c) {
        for (int64_t i = offset; i < offset + count; ++i) block[i * channels + c] = fill[c];
      }
    };
    if (has_padding) for_each_run(first, pixels, [](const Run&) {}, pad);
  }

 private:
  // Neighbours in a row of the result's region.
  struct Run {
    int64_t offset, count;
    const char* source_row;
    const int32_t* columns;
    bool repeats;  // Whether the row above it was visited, and is the same.
  };

  // Calls inside(Run) and outside(offset, count, image) in order. Offsets count from `first`.
  template <class Inside, class Outside>
  void for_each_run(int64_t first, int64_t pixels, Inside inside, Outside outside) const {
    const int64_t width = problem_.result_size[kX], area = width * problem_.result_size[kY];
    const int64_t pitch = pixel_bytes_ * problem_.source_size[kX];
    int64_t image = first / area, top = first % area / width, done = 0;
    for (int64_t origin = image * area - first; origin < pixels; origin += area, ++image, top = 0) {
      const Taps<float> across = tables_.of(image, kX), down = tables_.of(image, kY);
      const char *source = problem_.source.item<char>(image), *above = nullptr;
      for (int64_t y = greater<int64_t>(top, down.result.first); y < down.result.end(); ++y) {
        const int64_t start = origin + y * width;
        const int64_t begin = greater<int64_t>(start + across.result.first, 0);
        const int64_t end = lesser(start + across.result.end(), pixels);
        if (begin >= pixels) break;
        if (begin >= end) continue;
        if (begin > done) outside(done, begin - done, image);
        const char* row = source + down.first(y) * pitch;
        inside(Run{begin, end - begin, row, across.firsts + (begin - start - across.origin),
                   row == above && begin >= width});
        above = row, done = end;
      }
      const int64_t end = lesser(origin + area, pixels);
      if (end > done) outside(done, end - done, image);
      done = end;
    }
  }

  template <int64_t kBytes>
  bool copy_sized(int64_t first, int64_t pixels, char* __restrict result) const {
    const int64_t bytes = kBytes ? kBytes : pixel_bytes_;  // A constant makes each copy a move or two.
    const int64_t row_bytes = problem_.result_size[kX] * bytes;
    bool has_padding = false;
    auto pick = [=](const Run run) {
      char* to = result + run.offset * bytes;
      if (run.repeats) {
        std::memcpy(to, to - row_bytes, run.count * bytes);
      } else {
        auto move = [&](int64_t x) { std::memcpy(to + x * bytes, run.source_row + run.columns[x] * bytes, bytes); };
        int64_t x = 0;
        for (; x + 4 <= run.count; x += 4) move(x), move(x + 1), move(x + 2), move(x + 3);
        for (; x < run.count; ++x) move(x);
      }
    };
    for_each_run(first, pixels, pick, [&](int64_t offset, int64_t count, int64_t) {
      std::memset(result + offset * bytes, 0, count * bytes);
      has_padding = true;
    });
    return has_padding;
  }

  const ResampleProblem& problem_;
  Tables<float> tables_;
  int64_t pixel_bytes_;
  decltype(&NearestPixels::copy_sized<0>) copy_ = &NearestPixels::copy_sized<0>;
};

}  // namespace

void resample_nearest(const ResampleProblem& problem, const Threads& threads) {
  const NearestPixels nearest(problem, threads);
  const int64_t width = problem.result_size[kX], height = problem.result_size[kY];
  if (const int64_t row_bytes = width * problem.copied_bytes) {
    return parallel_for(threads, problem.images * height, kBytesPerTask / row_bytes, [&](int64_t begin, int64_t end) {
      nearest.copy(begin * width, (end - begin) * width, static_cast<char*>(problem.result) + begin * row_bytes);
    });
  }
  visit_compute_type(problem.source_type, problem.result_type, [&]<class Real>(Real) {
    const NormalizeProblem last_step{
        .images = problem.images,
        .pixels = width * height,
        .channels = problem.channels,
        .source = problem.source,
        .mean = problem.mean,
        .std = problem.std,
        .result = problem.result,
        .source_type = std::is_same_v<Real, float> ? StoredType::kFloat32 : StoredType::kFloat64,
        .result_type = problem.result_type,
        .planar_source = false,
        .planar_result = problem.planar_result && problem.channels > 1,
        .divide_by_255 = problem.divide_by_255};
    normalize(last_step, threads, [&](int64_t first, int64_t pixels, void* block) {
      nearest.read_block(first, pixels, static_cast<Real*>(block));
    });
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
