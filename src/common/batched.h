// How a kernel finds one batch item's part of a buffer.
#pragma once

#include <cstdint>

#include "common/portable.h"

namespace jaxops {

// An operand whose leading axes broadcast to a call's batch.
struct Batched {
  // Neighbouring axes that do not broadcast form one run, so four runs cover any eight axes.
  static constexpr int kMaxRuns = 4;

  struct Run {
    int64_t period;  // Batch items from one position on this run to the next.
    int64_t size;
    int64_t stride;  // In bytes.
  };

  const char* data = nullptr;  // Null for an optional operand that was not given.
  int run_count = 0;
  Run runs[kMaxRuns] = {};

  JAXOPS_SHARED bool is_shared() const { return run_count == 0; }

  // Whether each of a batch's items has its own part, in order.
  JAXOPS_SHARED bool is_dense(int64_t items) const { return (is_shared() ? 1 : runs[0].size) == items; }

  // This operand's part of the batch item at a flat, row-major position.
  template <class T = void>
  JAXOPS_SHARED const T* item(int64_t position) const {
    int64_t offset = 0;
    JAXOPS_ROLLED
    for (int i = 0; i < run_count; ++i) {
      // Most operands have one run, which needs neither division.
      int64_t index = runs[i].period == 1 ? position : position / runs[i].period;
      offset += (index < runs[i].size ? index : index % runs[i].size) * runs[i].stride;
    }
    return reinterpret_cast<const T*>(data + offset);
  }
};

// Working memory, of `bytes` for each batch item.
struct Scratch {
  char* data;
  int64_t bytes;

  JAXOPS_SHARED char* item(int64_t position) const { return data + position * bytes; }
};

}  // namespace jaxops
