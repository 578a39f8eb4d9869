// Makes a few rows dense at a time, and pools them while they are in the cache. The gradient visits only the entries.
#include "pooling/cpu/kernels.h"
#include "slicing/cpu/kernels.h"

namespace jaxops::cpu {
namespace {

constexpr int64_t kBlockBytes = 512 * 1024, kTaskSlots = 4096;

void pool_blocks(const SparsePoolProblem& problem, const Threads& threads) {
  const Windows& all = problem.matrix.windows;
  const int64_t bytes = problem.matrix.type.bytes, row_windows = problem.channels * problem.windows_in_plane();
  const int64_t block_rows = clamp<int64_t>(kBlockBytes / (all.width * bytes), 1, all.lines);
  const bool shares_blocks = all.lines < threads.count * block_rows;
  const Threads alone, &outer = shares_blocks ? alone : threads, &inner = shares_blocks ? threads : alone;

  parallel_for(outer, all.lines, block_rows, [&](int64_t begin, int64_t end) {
    const auto dense = std::make_unique_for_overwrite<char[]>(block_rows * all.width * bytes);
    for (int64_t first = begin; first < end; first += block_rows) {
      CsrProblem rows = problem.matrix;
      rows.windows.first_line = first;
      rows.windows.lines = lesser(block_rows, end - first);
      rows.cells = dense.get();
      JAXOPS_ACTIVE_KERNEL(slice_csr)(rows, inner);

      PoolProblem block = problem.row;
      block.planes *= rows.windows.lines;
      block.source = dense.get();
      block.result = static_cast<char*>(problem.pooled) + first * row_windows * bytes;
      block.codes = problem.codes ? problem.codes + first * row_windows : nullptr;
      pool(block, inner);
    }
  });
}

template <class Pixel>
void gather_gradients(const SparsePoolProblem& problem, const Threads& threads) {
  const CsrProblem& matrix = problem.matrix;
  const int64_t items = matrix.windows.lines / matrix.windows.rows;
  parallel_for(threads, items * matrix.slots, kTaskSlots, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t item = begin / matrix.slots, first = begin % matrix.slots;
      const RowSlots run = problem.locate(item, first);
      const int64_t count = std::min({run.end, matrix.slots, first + end - begin}) - first;
      const Integers columns = matrix.indices.item(item) + first;
      Pixel* const gradients = matrix.values_of<Pixel>(item) + first;
      for (int64_t i = 0; i < count; ++i) gradients[i] = problem.gradient<Pixel>(item, run.row, columns[i]);
      begin += count;
    }
  });
}

}  // namespace

void sparse_pool(const SparsePoolProblem& problem, const Threads& threads) {
  if (problem.row.task != Task::kScatter) return pool_blocks(problem, threads);
  visit_float<double>(problem.row.source_type, [&]<class Pixel>(Pixel) { gather_gradients<Pixel>(problem, threads); });
}

}  // namespace jaxops::cpu
