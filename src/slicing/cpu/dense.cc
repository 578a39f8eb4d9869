// Windows of dense matrices, and their adjoint.
#include <cstring>

#include "cpu/prefetch.h"
#include "cpu/simd.h"
#include "slicing/cpu/kernels.h"
#include "slicing/cpu/lines.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

// A result larger than this would not stay in the cache, and so is written past it.
constexpr int64_t kStreamedBytes = 24 << 20;

// Copies from kStep to twice that many bytes, as two moves that may overlap.
template <int kStep>
void copy_ends(char* to, const char* from, int64_t bytes) {
  std::memcpy(to, from, kStep);
  std::memcpy(to + bytes - kStep, from + bytes - kStep, kStep);
}

[[gnu::always_inline]] inline void copy(char* to, const char* from, int64_t bytes, bool streams) {
  if (bytes < 4) {
    if (bytes) bytes < 2 ? copy_ends<1>(to, from, bytes) : copy_ends<2>(to, from, bytes);
  } else if (bytes <= 16) {
    bytes < 8 ? copy_ends<4>(to, from, bytes) : copy_ends<8>(to, from, bytes);
  } else if (bytes <= 64) {
    bytes <= 32 ? copy_ends<16>(to, from, bytes) : copy_ends<32>(to, from, bytes);
  } else if (!streams || bytes < 1024) {
    std::memcpy(to, from, bytes);
  } else {
    int64_t i = -reinterpret_cast<uintptr_t>(to) % kLineBytes;
    std::memcpy(to, from, i);
    for (const int64_t end = i + (bytes - i) / kLineBytes * kLineBytes; i < end; i += kVectorBytes) {
      stream(to + i, *reinterpret_cast<const char (*)[kVectorBytes]>(from + i));
    }
    std::memcpy(to + i, from + i, bytes - i);
  }
}

void copy_windows(const SliceProblem& given, Interval lines, Interval part) {
  const SliceProblem problem = given;  // A copy, which the stores cannot change.
  const Windows& windows = problem.windows;
  const int64_t bytes = problem.type.bytes, line_bytes = windows.width * bytes, row_bytes = windows.columns * bytes;
  const bool streams = windows.cells() * bytes > kStreamedBytes;
  for_each_run(windows, lines, [&](Origin origin, Interval run) {
    const Interval taken = windows.inside(origin.column, part);
    const int64_t above = clamp<int64_t>(-origin.row, 0, run.size());
    const int64_t rows = clamp(windows.rows - origin.row, above, run.size()) - above;
    char* to = static_cast<char*>(problem.cells) + run.begin * line_bytes;
    if (rows < run.size() || taken.size() < part.size()) [[unlikely]] {
      std::memset(to + part.begin * bytes, 0, (run.size() - 1) * line_bytes + part.size() * bytes);
      if (rows == 0 || taken.size() == 0) return;
    }
    to += above * line_bytes + taken.begin * bytes;
    const char* from = problem.values_of<char>(origin.item) + (origin.row + above) * row_bytes +
                       (origin.column + taken.begin) * bytes;
    const int64_t taken_bytes = taken.size() * bytes;
    if (taken_bytes == row_bytes && row_bytes == line_bytes) return copy(to, from, rows * row_bytes, streams);
    for (int64_t i = 0; i < rows; ++i) copy(to + i * line_bytes, from + i * row_bytes, taken_bytes, streams);
  });
  if (streams) finish_streaming();
}

// Each task owns some rows of a matrix, so that the windows add in order.
template <class Value>
void add_windows(const SliceProblem& problem, const Threads& threads) {
  const Windows& windows = problem.windows;
  const int64_t cells = windows.rows * windows.columns + windows.per_item.size() * windows.height.size() * windows.width;
  for_each_owner(windows, threads, windows.rows, cells * sizeof(Value), [&](int64_t item, Interval lines, Interval rows) {
    Value* const matrix = problem.values_of<Value>(item);
    std::memset(matrix + rows.begin * windows.columns, 0, rows.size() * windows.columns * sizeof(Value));
    for_each_line(windows, lines, [&](Origin origin, int64_t line) {
      if (origin.row < rows.begin || origin.row >= rows.end) return;
      const Interval taken = windows.inside(origin.column, {0, windows.width});
      const Value* from = static_cast<const Value*>(problem.cells) + line * windows.width;
      const int64_t start = origin.row * windows.columns + origin.column;
      for (int64_t i = taken.begin; i < taken.end; ++i) matrix[start + i] += from[i];
    });
  });
}

}  // namespace

void slice_dense(const SliceProblem& problem, const Threads& threads) {
  if (problem.adjoint) {
    return visit_gradient(problem.type, [&]<class Value>(Value) { add_windows<Value>(problem, threads); });
  }
  for_each_tile(problem, threads, kLineBytes, [&](Interval lines, Interval part) { copy_windows(problem, lines, part); });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
