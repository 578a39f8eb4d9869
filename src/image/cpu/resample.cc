// Resampling: tabulates the weights, then shares the tiles of the whole batch among the threads.
#include "image/cpu/kernels.h"
#include "image/cpu/tables.h"
#include "image/cpu/tile_filter.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

constexpr int64_t kTileValues = 4096;  // In a row of a tile, in the source or the result.
constexpr int64_t kValuesPerTask = 1 << 15;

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

}  // namespace

void resample(const ResampleProblem& problem, const Threads& threads) {
  // Where it enlarges, a filter of one tap is quicker, since it moves whole vectors.
  const bool picks = problem.filter == Filter::kNearest && problem.result_size[kX] <= problem.source_size[kX];
  if (problem.copied_bytes || (picks && !problem.adjoint)) return resample_nearest(problem, threads);
  visit_compute_type(problem.source_type, problem.result_type,
                     [&]<class Real>(Real) { filter<Real>(problem, threads); });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
