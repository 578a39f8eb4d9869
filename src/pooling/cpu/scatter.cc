// The gradient of a maximum. Each tile takes the windows that reach it in row-major order, so the order of additions
// does not depend on the tiling.
#include "pooling/cpu/kernels.h"
#include "pooling/cpu/scatter_rows.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

// Unlike memset, which compilers would call for plain zeros, it leaves the cells in the nearest cache.
template <class Real>
void clear(Real* cells, int64_t count) {
  const volatile Real opaque_zero = 0;
  const Vector<Real> zeros = splat<Real>(opaque_zero);
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes<Real> <= count; i += kLanes<Real>) store(cells + i, zeros);
  for (; i < count; ++i) cells[i] = zeros[0];
}

template <class Pixel, class Code>
class Scatterer : public TileWorker {
 public:
  explicit Scatterer(const PoolProblem& problem) : problem_(problem), rows_(problem) {}

  void operator()(const Tile& tile) override {
    rows_.start(tile);
    const int64_t size = rows_.size();
    const bool is_in_place = std::is_same_v<Pixel, Real> && tile.channels.size() == problem_.channels;
    const bool is_cut =
        tile.results[0].size() < problem_.axes[0].cells || tile.results[1].size() < problem_.axes[1].cells;
    Real* const buffer = buffer_.resize(is_in_place ? 0 : size, false).values;

    for (int64_t plane = tile.planes.begin; plane < tile.planes.end; ++plane) {
      const int64_t offset = row_offset(problem_, tile, true, plane, tile.results[0].begin, tile.results[1].begin);
      Real* sums = is_in_place ? static_cast<Real*>(problem_.result) + offset : buffer;
      int64_t cleared = 0;
      for (int32_t z = tile.sources[0].begin; z < tile.sources[0].end; ++z) {
        for (int32_t y = tile.sources[1].begin; y < tile.sources[1].end; ++y) {
          // Cells are cleared just before a window reaches them, and fetched during the row before.
          const int64_t start = rows_.start_of(0, z) + rows_.start_of(1, y);
          const int64_t fresh = clamp<int64_t>(start + rows_.reach() - cleared, 0, size - cleared);
          clear(sums + cleared, fresh);
          cleared += fresh;
          const int64_t bytes = lesser<int64_t>(fresh * sizeof(Real), kMaxPrefetchBytes);
          const Prefetcher prefetcher = Prefetcher(2048, bytes, bytes, is_in_place).from(sums + cleared);
          const int64_t row = row_offset(problem_, tile, false, plane, z, y);
          is_cut && (straddles(tile, 0, z) || straddles(tile, 1, y))
              ? rows_.template add<true>(row, start, sums, prefetcher)
              : rows_.template add<false>(row, start, sums, prefetcher);
        }
      }
      clear(sums + cleared, size - cleared);
      if (is_in_place) continue;
      const ResultRows target(problem_, tile, plane, 0, 0, int64_t{tile.results[0].size()} * tile.results[1].size());
      target.write(Coded<Real>{sums}, size / target.count());
    }
  }

 private:
  using Real = RealOf<Pixel>;
  static constexpr int64_t kMaxPrefetchBytes = 128 * 1024;

  bool straddles(const Tile& tile, int axis, int32_t window) const {
    const Range cells = problem_.axes[axis].hull(window, false);
    return cells.begin < tile.results[axis].begin || cells.end > tile.results[axis].end;
  }

  const PoolProblem& problem_;
  RowScatter<Pixel, Code> rows_;
  Buffer<Real> buffer_;
};

}  // namespace

void scatter(const PoolProblem& given, const Threads& threads) {
  using enum Tiling::Cut;
  const PoolProblem problem = with_convenient_planes(given);
  const auto first_axis = static_cast<Tiling::Cut>(3 - problem.rank);
  // Sums that go straight into the result a row at a time need no room in the cache.
  const double cached_values = problem.rank == 1 ? 8 * 1024 : size_of(problem.source_type) >= 4 ? 1 << 22 : 100 * 1024;
  const Tiling tiling(problem, threads, {kPlanes, first_axis, kChannels}, cached_values,
                      [](const Tiling::Sizes& results, const Tiling::Sizes&) {
                        return results[kDepth] * results[kHeight] * results[kWidth] * results[kChannels];
                      });
  visit_pooled<Task::kScatter>(problem.source_type, [&]<class Pixel>(Pixel) {
    problem.wide_codes ? tiling.run<Scatterer<Pixel, uint32_t>>(threads)
                       : tiling.run<Scatterer<Pixel, uint8_t>>(threads);
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
