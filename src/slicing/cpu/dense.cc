// Windows of dense matrices, and their adjoint.
#include <bit>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "cpu/pixel_vectors.h"
#include "cpu/prefetch.h"
#include "cpu/streaming.h"
#include "slicing/cpu/kernels.h"
#include "slicing/cpu/lines.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

constexpr int64_t kMostRowsAhead = 64;
constexpr int64_t kMostPrefetchedBytes = 512;  // The processor finds the rest of a row itself.

int64_t rows_ahead(int64_t bytes) { return clamp<int64_t>(kAheadBytes / bytes, 1, kMostRowsAhead); }

[[gnu::always_inline]] inline void prefetch_row(const char* matrix, int64_t offset, int64_t bytes) {
  const uintptr_t start = reinterpret_cast<uintptr_t>(matrix) + offset;  // It need not be valid memory.
#pragma GCC unroll 1
  for (int64_t i = 0; i < lesser(bytes, kMostPrefetchedBytes); i += kLineBytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(start + i));
  }
  __builtin_prefetch(reinterpret_cast<const void*>(start + bytes - 1));
}

// Calls `visit` with the quickest copy(to, from) for that many bytes, which are at least one.
template <class Visit>
[[gnu::always_inline]] inline void visit_copy(int64_t bytes, bool streams, Visit visit) {
  if (bytes < 1) __builtin_unreachable();
  streams &= bytes >= 1024 || bytes % kLineBytes == 0;
  if (streams || bytes >= 256) {
    return visit([=](char* to, const char* from) {
      streams ? stream_bytes(to, from, bytes) : void(std::memcpy(to, from, bytes));
    });
  }
  visit_constant<1, 2, 4, 8, 16, 32, 64, 128>(
      static_cast<int>(std::bit_floor<uint64_t>(bytes)), [&]<int kStep>(Constant<kStep>) {
        visit([=](char* to, const char* from) {  // As two moves, which may overlap.
          std::memcpy(to, from, kStep);
          std::memcpy(to + bytes - kStep, from + bytes - kStep, kStep);
        });
      });
}

void copy_windows(const SliceProblem& problem, Interval lines, Interval part, bool streams) {
  const Windows& windows = problem.windows;
  const int64_t bytes = problem.type.bytes, line_bytes = windows.width * bytes, row_bytes = windows.columns * bytes;
  for_each_run(windows, lines, [&](Origin origin, Interval run) {
    const Interval taken = windows.inside(origin.column, part);
    const int64_t above = clamp<int64_t>(-origin.row, 0, run.size());
    int64_t rows = clamp(windows.rows - origin.row, above, run.size()) - above, taken_bytes = taken.size() * bytes;
    char* to = static_cast<char*>(problem.cells) + run.begin * line_bytes;
    if (rows < run.size() || taken.size() < part.size()) {
      std::memset(to + part.begin * bytes, 0, (run.size() - 1) * line_bytes + part.size() * bytes);
      if (rows == 0 || taken.size() == 0) return;
    }
    to += above * line_bytes + taken.begin * bytes;
    const char* from =
        problem.values_of<char>(origin.item) + (origin.row + above) * row_bytes + (origin.column + taken.begin) * bytes;
    if (taken_bytes == row_bytes && row_bytes == line_bytes) taken_bytes *= std::exchange(rows, 1);
    const int64_t ahead = rows_ahead(taken_bytes);
    visit_copy(taken_bytes, streams, [=](auto copy) {
      for (int64_t i = 0; i < rows; ++i) {
        if (i + ahead < rows) prefetch_row(from, (i + ahead) * row_bytes, taken_bytes);
        copy(to + i * line_bytes, from + i * row_bytes);
      }
    });
  });
}

// The same for whole rows, of which each is a window. Its loop is short, so that many rows are fetched at once.
void copy_rows(const SliceProblem& problem, Interval lines, bool streams) {
  const int64_t per_item = problem.windows.per_item.size(), bytes = problem.windows.width * problem.type.bytes;
  const int64_t ahead = rows_ahead(bytes);
  const uint64_t row_count = problem.windows.rows;
  for (int64_t item = lines.begin / per_item; item * per_item < lines.end; ++item) {
    const int64_t first = greater(lines.begin, item * per_item),
                  count = lesser(lines.end, (item + 1) * per_item) - first;
    const Integers rows = problem.windows.positions.item(item) + (first - item * per_item);
    const char* const matrix = problem.values_of<char>(item);
    char* const to = static_cast<char*>(problem.cells) + first * bytes;
    visit_copy(bytes, streams, [=](auto copy) {
      for (int64_t i = 0; i < count; ++i) {
        if (i + ahead < count) prefetch_row(matrix, uint64_t(rows[i + ahead]) * bytes, bytes);
        const uint64_t row = rows[i];
        row < row_count ? copy(to + i * bytes, matrix + row * bytes) : void(std::memset(to + i * bytes, 0, bytes));
      }
    });
  }
}

// The part of a line that is within its matrix.
struct Addition {
  int64_t row, to, from, count;
};

// Calls visit(additions) on a few at a time, for those of `lines` that fall in `rows`.
template <class Visit>
void for_additions(const Windows& windows, Interval lines, Interval rows, Visit visit) {
  for (int64_t first = lines.begin; first < lines.end; first += kMostRowsAhead) {
    Addition additions[kMostRowsAhead];
    int owned = 0;
    for_each_line(windows, {first, lesser(first + kMostRowsAhead, lines.end)}, [&](Origin origin, int64_t line) {
      const Interval taken = windows.inside(origin.column, {0, windows.width});
      additions[owned] = {origin.row, origin.row * windows.columns + origin.column + taken.begin,
                          line * windows.width + taken.begin, taken.size()};
      owned += (origin.row >= rows.begin) & (origin.row < rows.end) & (taken.size() > 0);
    });
    visit(std::span(additions, owned));
  }
}

template <class Value>
void add_lines(const SliceProblem& problem, int64_t item, Interval lines, Interval rows) {
  const Windows& windows = problem.windows;
  Value* const matrix = problem.values_of<Value>(item);
  const Value* const from = static_cast<const Value*>(problem.cells);
  std::memset(matrix + rows.begin * windows.columns, 0, rows.size() * windows.columns * sizeof(Value));
  for_additions(windows, lines, rows, [&](std::span<const Addition> additions) {
    for (const Addition& next : additions) {
      prefetch_row(reinterpret_cast<const char*>(matrix), next.to * sizeof(Value), next.count * sizeof(Value));
      prefetch_row(reinterpret_cast<const char*>(from), next.from * sizeof(Value), next.count * sizeof(Value));
    }
    for (const Addition& next : additions) {
      for (int64_t i = 0; i < next.count; ++i) matrix[next.to + i] += from[next.from + i];
    }
  });
}

// Half types are summed as floats, a block of rows at a time, and so their lines are first grouped by block.
template <class Half>
void add_half_lines(const SliceProblem& problem, int64_t item, Interval lines, Interval rows) {
  constexpr int64_t kBlockCells = 32 * 1024, kStep = kLanes<float>;
  const int64_t columns = problem.windows.columns;
  const int row_bits = std::bit_width<uint64_t>(greater<int64_t>(kBlockCells / columns, 1)) - 1;
  std::vector<std::vector<Addition>> blocks(ceil_div(rows.size(), int64_t{1} << row_bits));
  for_additions(problem.windows, lines, rows, [&](std::span<const Addition> additions) {
    for (const Addition& next : additions) blocks[(next.row - rows.begin) >> row_bits].push_back(next);
  });

  Half* const matrix = problem.values_of<Half>(item);
  const Half* const from = static_cast<const Half*>(problem.cells);
  std::vector<float> sums(lesser(rows.size(), int64_t{1} << row_bits) * columns);
  for (int64_t block = 0; block < std::ssize(blocks); ++block) {
    const int64_t first = (rows.begin + (block << row_bits)) * columns;
    const int64_t size = lesser(std::ssize(sums), rows.end * columns - first);
    int64_t added = 0;
    for (const Addition& next : blocks[block]) {
      float* const to = &sums[next.to - first];
      int64_t i = 0;
      for (; i + kStep <= next.count; i += kStep)
        store(to + i, load(to + i) + load_pixels<float>(from + next.from + i));
      for (; i < next.count; ++i) to[i] += widen(from[next.from + i]);
      added += next.count + kStep;
    }
    auto for_each_touched = [&](auto visit) {
      if (2 * added > size) return visit(0, size);
      for (const Addition& next : blocks[block]) visit(next.to - first, next.to - first + next.count);
    };
    std::memset(matrix + first, 0, size * sizeof(Half));
    for_each_touched([&](int64_t i, int64_t end) { narrow_values(&sums[i], matrix + first + i, end - i); });
    for_each_touched([&](int64_t i, int64_t end) { std::fill_n(&sums[i], end - i, 0); });
  }
}

// Each task owns some rows of a matrix, so that the windows add in order.
void add_windows(const SliceProblem& problem, const Threads& threads) {
  void (*add)(const SliceProblem&, int64_t, Interval, Interval);
  if (problem.type.bytes == 2) {
    visit_half(problem.type, [&]<class Half>(Half) { add = add_half_lines<Half>; });
  } else {
    visit_gradient(problem.type, [&]<class Value>(Value) { add = add_lines<Value>; });
  }
  const Windows& windows = problem.windows;
  const int64_t cells =
      windows.rows * windows.columns + windows.per_item.size() * windows.height.size() * windows.width;
  for_each_owner(windows, threads, windows.rows, cells * problem.type.bytes, std::bind_front(add, std::cref(problem)));
}

}  // namespace

void slice_dense(const SliceProblem& problem, const Threads& threads) {
  if (problem.adjoint) return add_windows(problem, threads);
  const Windows& windows = problem.windows;
  const bool streams = suits_streaming(problem.windows.cells() * problem.type.bytes);
  for_each_tile(problem, threads, kLineBytes, [&](Interval lines, Interval part) {
    const bool is_rows = windows.coordinates == 1 && part.size() == windows.columns && windows.width == windows.columns;
    is_rows ? copy_rows(problem, lines, streams) : copy_windows(problem, lines, part, streams);
    finish_streaming();
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
