// Lists the sources of each row of results, for kernels that gather a result's sources all at once.
#pragma once

#include <vector>

#include "pooling/cpu/rows.h"

namespace jaxops::cpu::JAXOPS_ISA {

struct Link {
  int64_t offset;  // Of a source, in values.
  int32_t code;    // Of the tap that joins it to the result.
  bool is_new;     // Whether the result before lacks it, so that it is not yet in the cache.
};

using Links = std::span<const Link>;

// The sources of some results along one axis. Each result lists its last first, as `keep_greater` needs.
struct LinkTable {
  std::vector<Link> links;
  std::vector<Links> of_results;

  [[gnu::noinline]] void fill(const PoolProblem& problem, int axis_number, Range results) {
    if (std::exchange(filled_for_, results) == results) return;
    const bool adjoint = is_adjoint(problem.task);
    const Axis& axis = problem.axes[axis_number];
    int64_t pitch = problem.channels;
    for (int i = axis_number + 1; i < 3; ++i) pitch *= problem.axes[i].sources(adjoint);
    links.resize(int64_t{results.size()} * axis.most_sources(adjoint));
    of_results.resize(results.size());
    Link* link = links.data();
    for (int32_t result = results.begin; result < results.end; ++result) {
      const Span span = axis.span(result, adjoint);
      const int32_t reached = result > results.begin ? axis.hull(result - 1, adjoint).end : 0;
      of_results[result - results.begin] = Links(link, span.count);
      for (int32_t i = span.count - 1; i >= 0; --i) {
        const int32_t source = span.first + i * axis.step(adjoint);
        const int32_t tap = adjoint ? axis.tap(source, result) : axis.tap(result, source);
        *link++ = {source * pitch, tap * problem.code_step(axis_number), source >= reached};
      }
    }
  }

 private:
  Range filled_for_ = {};
};

class RowLinks {
 public:
  // Calls body(z, y, result, rows) for each row of the tile's results in a plane. `z` and `y` count from the tile's
  // first, and `result` is the row's offset. The offsets of `rows` are those of the tile's first channel in column 0.
  template <class Body>
  void for_each(const PoolProblem& problem, const Tile& tile, int64_t plane, Body body) {
    slices_.fill(problem, 0, tile.results[0]);
    rows_.fill(problem, 1, tile.results[1]);
    const bool adjoint = is_adjoint(problem.task);
    joined_.resize(int64_t{problem.axes[0].most_sources(adjoint)} * problem.axes[1].most_sources(adjoint));
    const int64_t pixels = adjoint ? problem.windows() : problem.cells();
    const int64_t start = plane * pixels * problem.channels + tile.channels.begin;
    const int64_t pitch = problem.axes[2].results(adjoint) * problem.channels;
    for (int32_t z = 0; z < tile.results[0].size(); ++z) {
      int64_t result = row_offset(problem, tile, true, plane, tile.results[0].begin + z, tile.results[1].begin);
      for (int32_t y = 0; y < tile.results[1].size(); ++y, result += pitch) {
        Link* end = joined_.data();
        for (const Link& slice : slices_.of_results[z]) {
          for (const Link& row : rows_.of_results[y]) {
            *end++ = {start + slice.offset + row.offset, slice.code + row.code, row.is_new};
          }
        }
        body(z, y, result, Links(joined_.data(), end));
      }
    }
  }

 private:
  LinkTable slices_, rows_;
  std::vector<Link> joined_;
};

}  // namespace jaxops::cpu::JAXOPS_ISA
