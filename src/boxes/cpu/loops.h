#pragma once

#include "cpu/parallel.h"

namespace jaxops::cpu::JAXOPS_ISA {

// The loops that write_results asks for.
struct Loops {
  const Threads& threads;

  void for_each(int64_t count, auto body) const {
    parallel_for(threads, count, 16384, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(i);
    });
  }

  void for_each_cell(int64_t rows, int64_t columns, auto body) const {
    for_each(rows, [&](int64_t row) {
      for (int64_t column = 0; column < columns; ++column) body(row, column);
    });
  }

  void fill(auto* data, int64_t count, auto value) const {
    parallel_for(threads, count, 1 << 18,
                 [&](int64_t begin, int64_t end) { std::fill(data + begin, data + end, value); });
  }
};

}  // namespace jaxops::cpu::JAXOPS_ISA
