// Windows of dense matrices, and their adjoint.
#include <bit>
#include <cstring>
#include <span>
#include <utility>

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

// Each task owns some rows of a matrix, so that the windows add in order.
template <class Value>
void add_windows(const SliceProblem& problem, const Threads& threads) {
  const Windows& windows = problem.windows;
  const int64_t cells =
      windows.rows * windows.columns + windows.per_item.size() * windows.height.size() * windows.width;
  for_each_owner(
      windows, threads, windows.rows, cells * sizeof(Value), [&](int64_t item, Interval lines, Interval rows) {
        Value* const matrix = problem.values_of<Value>(item);
        std::memset(matrix + rows.begin * windows.columns, 0, rows.size() * windows.columns * sizeof(Value));
        struct Addition {
          int64_t to, from, count;
        };
        for (int64_t first = lines.begin; first < lines.end; first += kMostRowsAhead) {
          Addition additions[kMostRowsAhead];
          int owned = 0;
          for_each_line(windows, {first, lesser(first + kMostRowsAhead, lines.end)}, [&](Origin origin, int64_t line) {
            const Interval taken = windows.inside(origin.column, {0, windows.width});
            additions[owned] = {origin.row * windows.columns + origin.column + taken.begin,
                                line * windows.width + taken.begin, taken.size()};
            owned += (origin.row >= rows.begin) & (origin.row < rows.end);
          });
          const Value* const from = static_cast<const Value*>(problem.cells);
          for (const Addition& next : std::span(additions, owned)) {
            prefetch_row(reinterpret_cast<const char*>(matrix), next.to * sizeof(Value), next.count * sizeof(Value));
            prefetch_row(reinterpret_cast<const char*>(from), next.from * sizeof(Value), next.count * sizeof(Value));
          }
          for (const Addition& next : std::span(additions, owned)) {
            for (int64_t i = 0; i < next.count; ++i) matrix[next.to + i] += from[next.from + i];
          }
        }
      });
}

}  // namespace

void slice_dense(const SliceProblem& problem, const Threads& threads) {
  if (problem.adjoint) {
    return visit_gradient(problem.type, [&]<class Value>(Value) { add_windows<Value>(problem, threads); });
  }
  const Windows& windows = problem.windows;
  const bool streams = suits_streaming(problem.windows.cells() * problem.type.bytes);
  for_each_tile(problem, threads, kLineBytes, [&](Interval lines, Interval part) {
    const bool is_rows = windows.coordinates == 1 && part.size() == windows.columns && windows.width == windows.columns;
    is_rows ? copy_rows(problem, lines, streams) : copy_windows(problem, lines, part, streams);
    finish_streaming();
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
