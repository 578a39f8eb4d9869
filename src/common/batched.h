// An operand whose leading axes broadcast to a call's batch.
#pragma once

#include <cstdint>

#include "common/portable.h"

namespace jaxops {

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

  // This operand's part of the batch item at a flat, row-major position.
  template <class T = void>
  JAXOPS_SHARED const T* item(int64_t position) const {
    int64_t offset = 0;
    JAXOPS_ROLLED
    for (int i = 0; i < run_count; ++i) offset += position / runs[i].period % runs[i].size * runs[i].stride;
    return reinterpret_cast<const T*>(data + offset);
  }
};

}  // namespace jaxops
