// Loops over the lines of windows.
#pragma once

#include "cpu/parallel.h"
#include "slicing/problems.h"

namespace jaxops::cpu::JAXOPS_ISA {

// Work is measured by the bytes that could be written in its time. Less than this is not worth another thread.
inline constexpr int64_t kTaskBytes = 256 * 1024;

// Calls visit(origin, run) for each run of `lines` that is within one window, with the origin of the run's first.
template <class Visit>
[[gnu::always_inline]] inline void for_each_run(const Windows& given, Interval lines, Visit visit) {
  const Windows windows = given;  // A copy, which the stores of `visit` cannot change.
  int64_t item = windows.first_line + lines.begin;
  int64_t down = windows.height.take(item), window = windows.per_item.take(item);
  for (int64_t line = lines.begin; line < lines.end; down = 0) {
    Origin origin = windows.corner(item, window);
    origin.row += down;
    const int64_t end = lesser(lines.end, line + windows.height.size() - down);
    visit(origin, Interval{line, end});
    line = end;
    if (++window == windows.per_item.size()) window = 0, ++item;
  }
}

// Calls visit(origin, line) for each of `lines`.
template <class Visit>
[[gnu::always_inline]] inline void for_each_line(const Windows& windows, Interval lines, Visit visit) {
  for_each_run(windows, lines, [&](Origin origin, Interval run) {
    for (int64_t line = run.begin; line < run.end; ++line, ++origin.row) visit(origin, line);
  });
}

// The i-th of `count` nearly equal parts of [0, size).
inline Interval share(int64_t size, int64_t count, int64_t i) {
  const int64_t each = ceil_div(size, count);
  return {lesser(size, i * each), lesser(size, (i + 1) * each)};
}

// Calls body(lines, part) in parallel: on whole lines, or where those are few and long, on a part of one.
inline void for_each_tile(const SliceProblem& problem, const Threads& threads, int64_t extra_bytes_a_line,
                          const std::function<void(Interval, Interval)>& body) {
  const Windows& windows = problem.windows;
  const int64_t line_bytes = windows.width * problem.type.bytes;
  const int64_t parts = lesser(line_bytes / kTaskBytes, 4 * (threads.count - 1) / windows.lines + 1);
  if (parts <= 1) {
    return parallel_for<Chunks>(
        threads, windows.lines, kTaskBytes / (line_bytes + extra_bytes_a_line),
        [&](int64_t begin, int64_t end) { body(Interval{begin, end}, Interval{0, windows.width}); });
  }
  parallel_for<Chunks>(threads, windows.lines * parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      body(Interval{i / parts, i / parts + 1}, share(windows.width, parts, i % parts));
  });
}

// For an adjoint. Calls body(item, lines, part) in parallel, with each item's lines and a part of the `size` things
// that it has. A task must go through all the lines, so there are no more parts than it takes to use the threads.
inline void for_each_owner(const Windows& windows, const Threads& threads, int64_t size, int64_t bytes_an_item,
                           const std::function<void(int64_t, Interval, Interval)>& body) {
  const int64_t lines = windows.per_item.size() * windows.height.size(), items = windows.lines / lines;
  const int64_t parts = clamp<int64_t>(bytes_an_item / kTaskBytes, 1, ceil_div(2 * threads.count - 1, items));
  parallel_for<Chunks>(threads, items * parts, kTaskBytes / (bytes_an_item + 1), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t item = i / parts;
      body(item, Interval{item * lines, (item + 1) * lines}, share(size, parts, i % parts));
    }
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
