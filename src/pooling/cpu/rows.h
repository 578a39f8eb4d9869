// Rows of values in the type that they are computed in, and their way into a result.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>

#include "cpu/prefetch.h"
#include "pooling/cpu/keys.h"
#include "pooling/cpu/tiling.h"

namespace jaxops::cpu::JAXOPS_ISA {

// As wide as Real, so that one mask selects both. Unsigned, because lanes past a row hold anything and may wrap.
template <class Real>
using CodeOf =
    std::conditional_t<sizeof(Real) == 2, uint16_t, std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>>;

// Applies a ReLU, and clears the codes of what it cuts off. A NaN passes no gradient either.
template <class Real>
inline void rectify(Vector<Real>& values, Vector<CodeOf<Real>>& codes) {
  const auto passes = (values > 0) & (values <= kGreatestNumber<Real>);
  codes = passes ? codes : kNoCode<CodeOf<Real>>;
  values = values < 0 ? 0 : values;
}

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
    if (const int64_t needed = with_codes ? 2 * padded : padded; needed > capacity_) {
      capacity_ = needed;
      memory_.reset(static_cast<Real*>(std::aligned_alloc(kLineBytes, capacity_ * sizeof(Real))));
      if (!memory_) throw std::bad_alloc();
    }
    return {memory_.get(), with_codes ? reinterpret_cast<CodeOf<Real>*>(memory_.get() + padded) : nullptr};
  }

 private:
  static constexpr int kLineValues = kLineBytes / sizeof(Real);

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

// Some consecutive rows of a tile's results. `z` and `y` count from the tile's first.
class ResultRows {
 public:
  ResultRows(const PoolProblem& problem, const Tile& tile, int64_t plane, int32_t z, int32_t y, int64_t count)
      : problem_(problem),
        offset_(row_offset(problem, tile, true, plane, tile.results[0].begin + z, tile.results[1].begin + y)),
        count_(count),
        row_pitch_(problem.axes[2].results(is_adjoint(problem.task)) * problem.channels) {
    const bool has_all_channels = tile.channels.size() == problem.channels;
    runs_ = has_all_channels ? 1 : tile.results[2].size();
    run_ = tile.channels.size() * (has_all_channels ? tile.results[2].size() : 1);
  }

  int64_t count() const { return count_; }

  // Where to compute the rows so that their values need no copy, or null if their type or pitch differs.
  template <class Real>
  Real* in_place(int64_t pitch) const {
    const bool has_type = std::is_floating_point_v<Real> && size_of(problem_.result_type) == sizeof(Real);
    return has_type && is_one_run(pitch) ? static_cast<Real*>(problem_.result) + offset_ : nullptr;
  }

  Prefetcher prefetcher() const {
    const int64_t bytes = size_of(problem_.result_type);
    const int64_t pitch = runs_ == 1 ? row_pitch_ : problem_.channels;
    return Prefetcher(offset_ * bytes, run_ * bytes, pitch * bytes, runs_ * count_).from(problem_.result);
  }

  // Applies any ReLU to a pooling's results, and writes them.
  template <class Real>
  [[gnu::noinline]] void finish(Coded<Real> rows, int64_t pitch) const {
    const int64_t rectified = is_maximum(problem_.task) && problem_.relu ? count_ * pitch : 0;
    for (int64_t i = 0; i < rectified; i += kLanes<Real>) {
      Vector<Real> values = load(rows.values + i);
      auto codes = rows.codes ? load(rows.codes + i) : Vector<CodeOf<Real>>{};
      rectify<Real>(values, codes);
      store(rows.values + i, values);
      if (rows.codes) store(rows.codes + i, codes);
    }
    write(rows, pitch);
  }

  template <class Real>
  [[gnu::noinline]] void write(Coded<Real> from, int64_t pitch) const {
    visit_pooled<Task::kMax>(problem_.result_type, [&]<class Pixel>(Pixel) {
      if constexpr (kComputesIn<Pixel, Real>) {
        auto convert = [](Pixel* to, Vector<Real> values) { store_values<Real>(to, values); };
        if (from.values != in_place<Real>(pitch))
          write(from.values, pitch, static_cast<Pixel*>(problem_.result), convert);
      }
    });
    if (!from.codes) return;
    auto narrow = [](auto* to, Vector<CodeOf<Real>> codes) { store_narrowed(to, codes); };
    problem_.wide_codes ? write(from.codes, pitch, static_cast<uint32_t*>(problem_.codes), narrow)
                        : write(from.codes, pitch, static_cast<uint8_t*>(problem_.codes), narrow);
  }

 private:
  bool is_one_run(int64_t pitch) const { return run_ == pitch && run_ == row_pitch_; }

  template <class Value, class Stored, class Store>
  void write(const Value* from, int64_t pitch, Stored* to, Store store_vector) const {
    const int64_t rows = is_one_run(pitch) ? 1 : count_, run = is_one_run(pitch) ? count_ * run_ : run_;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < runs_; ++i) {
        const Value* values = from + row * pitch + i * run;
        Stored* cells = to + offset_ + row * row_pitch_ + i * problem_.channels;
        Stored padded[kLanes<Value>];
        if (run < kLanes<Value>) store_vector(padded, load(values));
        for_each_vector<kLanes<Value>>(
            run,
            [&](int64_t at) {
              __builtin_prefetch(cells + at + 1024 / sizeof(Stored), 1);
              store_vector(cells + at, load(values + at));
            },
            [&](int64_t at) { cells[at] = padded[at]; });
      }
    }
  }

  const PoolProblem& problem_;
  int64_t offset_, count_, row_pitch_;
  int64_t runs_, run_;  // Of contiguous values in each row.
};

}  // namespace jaxops::cpu::JAXOPS_ISA
