// Resampling: tabulates the weights, then shares the tiles of the whole batch among the threads.
#include <memory>

#include "image/cpu/kernels.h"
#include "image/cpu/tile_filter.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

constexpr int64_t kTileValues = 4096;  // In a row of a tile, in the source or the result.
constexpr int64_t kValuesPerTask = 1 << 15;

// The Taps of every image. Images with the same geometry share them.
template <class Real>
class Tables {
 public:
  Tables(const ResampleProblem& problem, const Threads& threads)
      : problem_(problem),
        shared_(problem.source_region.is_shared() && problem.result_region.is_shared() && problem.flip.is_shared()),
        bytes_(problem.table_bytes<Real>()),
        memory_(new char[bytes_ * (shared_ ? 1 : problem.images)]) {
    auto alone = [](double total) { return total; };
    parallel_for(threads, shared_ ? 2 : 2 * problem.images, kValuesPerTask / bytes_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        auto tabulate = [&](const Scaling& scaling) {
          Taps<Real> taps = lay_out(i / 2, Axis(i % 2), scaling);
          for (int32_t entry = 0; entry < taps.entries; ++entry) taps.tabulate(scaling, entry, 1, 0, 1, alone);
        };
        Scaling scaling = problem.scaling(i / 2, Axis(i % 2));
        if (scaling.adjoint) tabulate(scaling.forward());
        tabulate(scaling);
      }
    });
  }

  Taps<Real> of(int64_t image, Axis axis) const { return lay_out(image, axis, problem_.scaling(image, axis)); }

 private:
  Taps<Real> lay_out(int64_t image, Axis axis, const Scaling& scaling) const {
    return problem_.taps<Real>(memory_.get() + (shared_ ? 0 : image * bytes_), axis, scaling, WeightOrder::kByPixel);
  }

  const ResampleProblem& problem_;
  bool shared_;
  int64_t bytes_;
  std::unique_ptr<char[]> memory_;
};

template <class Real>
void filter(const ResampleProblem& problem, const Threads& threads) {
  const Tables<Real> tables(problem, threads);
  constexpr int kRows = TileFilter<Real>::kRows;
  const auto [width, height] = problem.result_size;
  const int64_t row_values = int64_t{std::max(width, problem.source_size[kX])} * problem.channels;
  // Narrower tiles would filter too many source columns twice.
  const int32_t tile_width = round_up<int64_t>(ceil_div<int64_t>(width, ceil_div(row_values, kTileValues)), 16);
  const int64_t tiles_across = ceil_div(width, tile_width), tiles = tiles_across * ceil_div(height, kRows);
  const int64_t tile_values = row_values * std::max(height, problem.source_size[kY]) / tiles;

  parallel_for(threads, problem.images * tiles, kValuesPerTask / tile_values, [&](int64_t begin, int64_t end) {
    TileFilter<Real> filter(problem);
    for (int64_t i = begin; i < end; ++i) {
      int64_t image = i / tiles, tile = i % tiles;
      if (i == begin || tile == 0) filter.select(image, tables.of(image, kX), tables.of(image, kY));
      int32_t x = tile % tiles_across * tile_width, y = tile / tiles_across * kRows;
      filter.run({x, std::min(tile_width, width - x)}, {y, std::min(kRows, height - y)});
    }
  });
}

template <int64_t kBytes>
void copy_pixels(const char* row, char* __restrict result, const int32_t* firsts, int64_t pixels, int64_t bytes) {
  if (kBytes) bytes = kBytes;  // A constant makes each copy a move or two.
  for (int64_t x = 0; x < pixels; ++x) std::memcpy(result + x * bytes, row + firsts[x] * bytes, bytes);
}

// The result's region is all of it, unless the source's is empty.
void copy_nearest(const ResampleProblem& problem, const Threads& threads) {
  const Tables<float> tables(problem, threads);
  const auto [width, height] = problem.result_size;
  const int64_t bytes = problem.copied_bytes, row_bytes = width * bytes;
  auto* copy = copy_pixels<0>;
  [&]<int64_t... kBytes>(std::integer_sequence<int64_t, kBytes...>) {
    ((copy = bytes == kBytes ? copy_pixels<kBytes> : copy), ...);
  }(std::integer_sequence<int64_t, 1, 2, 3, 4, 6, 8, 12, 16>{});

  parallel_for(threads, problem.images * height, 4 * kValuesPerTask / row_bytes, [&](int64_t begin, int64_t end) {
    Taps<float> across{}, down{};
    for (int64_t row = begin; row < end; ++row) {
      int64_t image = row / height, y = row % height;
      bool starts = row == begin || y == 0;
      if (starts) across = tables.of(image, kX), down = tables.of(image, kY);
      char* result = static_cast<char*>(problem.result) + row * row_bytes;
      if (across.result.count < width || down.result.count < height) {
        std::memset(result, 0, row_bytes);
      } else if (!starts && down.firsts[y] == down.firsts[y - 1]) {
        std::memcpy(result, result - row_bytes, row_bytes);
      } else {
        copy(problem.source.item<char>(image) + down.firsts[y] * bytes * problem.source_size[kX], result, across.firsts,
             width, bytes);
      }
    }
  });
}

}  // namespace

void resample(const ResampleProblem& problem, const Threads& threads) {
  if (problem.copied_bytes) return copy_nearest(problem, threads);
  visit_compute_type(problem.source_type, problem.result_type,
                     [&]<class Real>(Real) { filter<Real>(problem, threads); });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
