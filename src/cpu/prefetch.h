// Fetches memory a little at a time from inside a loop that computes, so that the two overlap.
#pragma once

#include <cstdint>

#include "common/portable.h"

namespace jaxops::cpu::JAXOPS_ISA {

inline constexpr int kLineBytes = 64;
inline constexpr int kAheadBytes = 4096;  // How far ahead to fetch a stream.

// Fetches what lies ahead of `count` values. Unless it is inlined, GCC drops the call as useless.
template <class T>
[[gnu::always_inline]] inline void prefetch_ahead(const T* values, int count) {
#pragma GCC unroll 4
  for (uint64_t i = 0; i < count * sizeof(T); i += kLineBytes) {
    __builtin_prefetch(reinterpret_cast<const char*>(values) + kAheadBytes + i);
  }
}

class Prefetcher {
 public:
  Prefetcher() = default;

  // Of `runs` runs of `run` bytes, which start `pitch` bytes apart and `offset` bytes past the address given to `from`.
  // They need not be valid memory.
  Prefetcher(int64_t offset, int64_t run, int64_t pitch, int64_t runs) : at_(offset), run_(run), pitch_(pitch) {
    if (run == pitch) {
      run_ = pitch_ = run * runs;
      runs = 1;
    }
    lines_ = ceil_div<int64_t>(run_, kLineBytes) * runs;
  }

  Prefetcher from(const void* address) const {
    Prefetcher placed = *this;
    placed.at_ += reinterpret_cast<uintptr_t>(address);
    placed.run_end_ = placed.at_ + run_;
    return placed;
  }

  // So that this many calls of `step` fetch all that is left.
  void spread_over(int64_t steps) { per_step_ = lines_ > 0 ? ceil_div(lines_, greater<int64_t>(steps, 1)) : 0; }

  [[gnu::always_inline]] void step() {
    if (lines_ <= 0) return;
    lines_ -= per_step_;
#pragma GCC unroll 1
    for (int64_t i = 0; i < per_step_; ++i) {
      __builtin_prefetch(reinterpret_cast<const void*>(at_));
      at_ += kLineBytes;
      if (at_ >= run_end_) [[unlikely]] {
        run_end_ += pitch_;
        at_ = run_end_ - run_;
      }
    }
  }

 private:
  uintptr_t at_ = 0, run_end_ = 0;
  int64_t run_ = 0, pitch_ = 0, lines_ = 0, per_step_ = 0;
};

}  // namespace jaxops::cpu::JAXOPS_ISA
