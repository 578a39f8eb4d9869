// Rows of values in the type that they are computed in, and their way into a result.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>

#include "cpu/pixel_vectors.h"
#include "pooling/cpu/tiling.h"

namespace jaxops::cpu::JAXOPS_ISA {

// As wide as Real, so that one mask selects both.
template <class Real>
using CodeOf = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;

// Values, and perhaps a code beside each.
template <class Value, class Real = Value>
struct Coded {
  Value* values;
  CodeOf<Real>* codes = nullptr;

  Coded operator+(int64_t offset) const { return {values + offset, codes ? codes + offset : nullptr}; }
};

// Aligned working memory that only grows. A vector that starts inside it may be read and written whole.
template <class Real>
class Buffer {
 public:
  Coded<Real> resize(int64_t count, bool with_codes) {
    // The odd number of lines keeps a value and its code from competing for one place in the cache.
    const int64_t padded = round_up<int64_t>(count + kLanes<Real>, 1024) + 17 * kLineValues;
    if (padded << with_codes > capacity_) {
      capacity_ = padded << with_codes;
      memory_.reset(static_cast<Real*>(std::aligned_alloc(kLineBytes, capacity_ * sizeof(Real))));
      if (!memory_) throw std::bad_alloc();
    }
    return {memory_.get(), with_codes ? reinterpret_cast<CodeOf<Real>*>(memory_.get() + padded) : nullptr};
  }

 private:
  static constexpr int kLineBytes = 64, kLineValues = kLineBytes / sizeof(Real);

  struct Free {
    void operator()(Real* memory) const { std::free(memory); }
  };

  std::unique_ptr<Real, Free> memory_;
  int64_t capacity_ = 0;
};

// Where a row of a tile starts in a dense array of that many positions on each axis.
inline int64_t row_offset(const PoolProblem& problem, const Tile& tile, bool is_result, int64_t plane, int32_t depth,
                          int32_t height) {
  const bool adjoint = is_adjoint(problem.task) != is_result;
  auto size = [&](int i) { return problem.axes[i].sources(adjoint); };
  const int32_t column = (is_result ? tile.results : tile.sources)[2].begin;
  return (((plane * size(0) + depth) * size(1) + height) * size(2) + column) * problem.channels + tile.channels.begin;
}

template <class Real, class Pixel>
inline void write_values(const Real* from, Pixel* to, int64_t count) {
  constexpr int kStep = kLanes<Real>;
  if (count < kStep) {
    for (int i = 0; i < count; ++i) to[i] = from_real<Pixel>(from[i]);
    return;
  }
  for (int64_t i = 0; i + kStep < count; i += kStep) {
    __builtin_prefetch(to + i + 1024 / sizeof(Pixel), 1);
    store_pixels<Real>(to + i, load(from + i));
  }
  store_pixels<Real>(to + count - kStep, load(from + count - kStep));
}

template <class Code, class Stored>
inline void write_codes(const Code* __restrict from, Stored* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = from[i];
}

// Writes `pixels` pixels of a tile's channels, starting at `offset`.
template <class Real>
void write_pixels(const PoolProblem& problem, const Tile& tile, Coded<Real> from, int64_t offset, int64_t pixels) {
  const bool is_contiguous = tile.channels.size() == problem.channels;
  const int64_t run = tile.channels.size() * (is_contiguous ? pixels : 1);
  auto write = [&]<class Stored>(Stored* to, auto* values, auto write_run) {
    for (int64_t i = 0; i < (is_contiguous ? 1 : pixels); ++i) {
      write_run(values + i * run, to + offset + i * problem.channels, run);
    }
  };
  visit_pooled<Task::kMax>(problem.result_type, [&]<class Pixel>(Pixel) {
    if constexpr (std::is_same_v<RealOf<Pixel>, Real>) {
      write(static_cast<Pixel*>(problem.result), from.values, [](auto... run) { write_values(run...); });
    }
  });
  if (!from.codes) return;
  auto narrow = [](auto... run) { write_codes(run...); };
  problem.wide_codes ? write(static_cast<uint32_t*>(problem.codes), from.codes, narrow)
                     : write(static_cast<uint8_t*>(problem.codes), from.codes, narrow);
}

}  // namespace jaxops::cpu::JAXOPS_ISA
