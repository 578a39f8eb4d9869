// Windows of CSR matrices, and their adjoint.
#include <bit>
#include <cstring>
#include <mutex>
#include <set>
#include <utility>

#include "cpu/streaming.h"
#include "slicing/cpu/kernels.h"
#include "slicing/cpu/lines.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

constexpr int64_t kEntryBytes = 32, kRowBytes = 512;  // Their work, as kTaskBytes measures it.
constexpr int64_t kGroupLines = 32, kGroupBytes = 32 * 1024;

template <class Index, class Value, class Visit>
[[gnu::always_inline]] inline void scan_columns(const Entries<Value>& entries, Visit visit) {
  const Columns<Index> range(entries);
  const Index first = range.first, width = range.count;
  const Index* columns = static_cast<const Index*>(entries.columns.data);
  constexpr int kCount = kLanes<Index>;
  int64_t i = 0;
  for (; i + kCount <= entries.count; i += kCount) {
    uint32_t taken = lesser_lanes(load(columns + i) - first, splat(width));
    if (taken == (1u << kCount) - 1) {
#pragma GCC unroll 2
      for (int lane = 0; lane < kCount; ++lane) visit(entries.values[i + lane], columns[i + lane] - first);
      continue;
    }
    for (; taken; taken &= taken - 1) {
      const int64_t entry = i + std::countr_zero(taken);
      visit(entries.values[entry], columns[entry] - first);
    }
  }
  for (; i < entries.count; ++i) {
    if (columns[i] - first < width) visit(entries.values[i], columns[i] - first);
  }
}

// Calls visit(value, distance from the first cell) for each entry that is taken.
template <class Value, class Visit>
[[gnu::always_inline]] inline void for_each_entry(Entries<Value> entries, Visit visit) {
  entries.columns.is_wide ? scan_columns<uint64_t>(entries, visit) : scan_columns<uint32_t>(entries, visit);
}

// Adds a row to a line of zeros, or for a half type writes its sums there. Each thread takes a share of the entries and
// a layer of sums, or where that would be more sums than entries, a share of the columns.
template <class Value>
[[gnu::noinline]] void sum_row(const Entries<Value>& entries, Value* line, const Threads& threads) {
  using Sum = std::conditional_t<kIsHalf<Value>, float, Value>;
  const int64_t width = entries.width;
  const int64_t layers = clamp<int64_t>(entries.count / width / 2, 1, threads.count), parts = threads.count / layers;
  const auto buffer = std::make_unique<Sum[]>(width * (kIsHalf<Value> ? layers : layers - 1));
  Value* const cells = line + entries.first_cell;
  auto layer = [&](int64_t i) {
    return kIsHalf<Value> || i < layers - 1 ? &buffer[i * width] : reinterpret_cast<Sum*>(cells);
  };
  parallel_for<Chunks>(threads, layers * parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const Interval part = share(width, parts, task % parts);
      Entries<Value> own = entries.part(share(entries.count, layers, task / parts));
      own.first_column += part.begin;
      own.width = part.size();
      Sum* const to = layer(task / parts) + part.begin;
      for_each_entry(own, [=](Value value, uint64_t cell) { to[cell] += to_sum(value); });
    }
  });
  if (layers == 1 && !kIsHalf<Value>) return;
  parallel_for<Chunks>(threads, width, kTaskBytes / sizeof(Value) / layers, [&](int64_t begin, int64_t end) {
    Sum* const total = layer(layers - 1);
    for (int64_t i = 0; i < layers - 1; ++i) {
      for (int64_t cell = begin; cell < end; ++cell) total[cell] += buffer[i * width + cell];
    }
    if constexpr (kIsHalf<Value>) {
      for (int64_t cell = begin; cell < end; ++cell) cells[cell] = from_sum<Value>(total[cell]);
    }
  });
}

// Into a line of zeros.
template <class Value>
[[gnu::always_inline]] inline void add_row(const Entries<Value>& entries, Value* line) {
  Value* const to = line + entries.first_cell;
  if constexpr (kIsHalf<Value>) {
    uint16_t overwritten = 0;
    for_each_entry(entries, [&](Value value, uint64_t cell) { overwritten |= std::exchange(to[cell], value).bits; });
    if (overwritten) sum_row(entries, line, {});
  } else {
    for_each_entry(entries, [=](Value value, uint64_t cell) { to[cell] += value; });
  }
}

// Writes a whole line past the cache, by way of a line of zeros that it leaves as it found it.
template <class Value>
[[gnu::noinline]] void stream_row(const Entries<Value>& entries, Value* line, Value* zeros, int64_t bytes) {
  add_row(entries, zeros);
  stream_bytes(reinterpret_cast<char*>(line), reinterpret_cast<const char*>(zeros), bytes);
  for_each_entry(entries, [to = zeros + entries.first_cell](Value, uint64_t cell) { to[cell] = {}; });
}

[[gnu::noinline]] void prefetch_pointers(const CsrProblem& problem, Interval lines) {
  for_each_line(problem.windows, lines, [&](Origin origin, int64_t) {
    __builtin_prefetch((problem.pointers.item(origin.item) + greater<int64_t>(origin.row, 0)).data);
    asm volatile("");  // Or GCC drops the whole function as useless.
  });
}

template <class Value>
void fill_windows(const CsrProblem& problem, const Threads& threads) {
  const Windows& windows = problem.windows;
  Value* const cells = static_cast<Value*>(problem.cells);
  const int64_t line_bytes = windows.width * sizeof(Value);
  const int64_t row_bytes = kRowBytes + problem.mean_entries() * kEntryBytes;
  // A row that would hold up the thread that has it waits, and is then shared by all.
  const double fair_bytes = 1.0 * windows.lines * (line_bytes + row_bytes) / (2 * threads.count);
  const int64_t most_entries = threads.count == 1 ? INT64_MAX : clamp(fair_bytes, 4.0 * kTaskBytes, 1e18) / kEntryBytes;
  std::set<int64_t> long_lines;
  std::mutex mutex;

  // Streaming visits each entry twice, and so suits only lines that are mostly zeros.
  const bool streams = suits_streaming(problem.windows.cells() * problem.type.bytes) && line_bytes >= 1024 &&
                       line_bytes < kTaskBytes && problem.mean_entries() * kEntryBytes * 4 < line_bytes;
  // A few rows are found and fetched while their lines are cleared, which then are still in the nearest cache.
  const int64_t group = streams ? kGroupLines : clamp<int64_t>(kGroupBytes / line_bytes, 1, kGroupLines);
  for_each_tile(problem, threads, row_bytes, [&](Interval lines, Interval part) {
    const auto zeros = streams ? std::make_unique<Value[]>(windows.width) : nullptr;
    for (int64_t first = lines.begin; first < lines.end; first += group) {
      const int64_t count = lesser(group, lines.end - first);
      if (windows.height.size() == 1) prefetch_pointers(problem, {first + count, lesser(first + 2 * count, lines.end)});
      Entries<Value> rows[kGroupLines];
      for_each_line(windows, {first, first + count}, [&](Origin origin, int64_t line) {
        rows[line - first] = problem.entries<Value>(origin, part);
        __builtin_prefetch(rows[line - first].columns.data);
        __builtin_prefetch(rows[line - first].values);
      });
      Value* const to = cells + first * windows.width;
      if (!streams) std::memset(to + part.begin, 0, (count - 1) * line_bytes + part.size() * sizeof(Value));
      for (int64_t i = 0; i < count; ++i) {
        if (rows[i].count > most_entries) {
          const std::lock_guard lock(mutex);
          long_lines.insert(first + i);
          rows[i].count = 0;
        }
        Value* const line = to + i * windows.width;
        streams ? stream_row(rows[i], line, zeros.get(), line_bytes) : add_row(rows[i], line);
      }
    }
    finish_streaming();
  });

  for (int64_t line : long_lines) {
    sum_row(problem.entries<Value>(windows.origin(line), {0, windows.width}), cells + line * windows.width, threads);
  }
}

// Each task owns some slots of a matrix, so that the windows add in order, and a long row is shared.
template <class Value>
void add_windows(const CsrProblem& problem, const Threads& threads) {
  const Windows& windows = problem.windows;
  const int64_t bytes = problem.slots * sizeof(Value) + windows.per_item.size() * windows.height.size() * kRowBytes;
  for_each_owner(windows, threads, problem.slots, bytes, [&](int64_t item, Interval lines, Interval slots) {
    Value* const values = problem.values_of<Value>(item);
    std::memset(values + slots.begin, 0, slots.size() * sizeof(Value));
    for_each_line(windows, lines, [&](Origin origin, int64_t line) {
      const Entries<Value> row = problem.entries<Value>(origin, {0, windows.width});
      if (row.count == 0) return;
      const int64_t start = row.values - values, begin = clamp<int64_t>(slots.begin - start, 0, row.count);
      const Value* from = static_cast<const Value*>(problem.cells) + line * windows.width + row.first_cell;
      for_each_entry(row.part({begin, clamp(slots.end - start, begin, row.count)}),
                     [=](Value& value, uint64_t cell) { value += from[cell]; });
    });
  });
}

}  // namespace

void slice_csr(const CsrProblem& problem, const Threads& threads) {
  problem.adjoint ? visit_gradient(problem.type, [&]<class Value>(Value) { add_windows<Value>(problem, threads); })
                  : visit_value(problem.type, [&]<class Value>(Value) { fill_windows<Value>(problem, threads); });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
