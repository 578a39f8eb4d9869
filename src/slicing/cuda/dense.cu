// Windows of dense matrices, and their adjoint. A thread writes a pack of 16 aligned bytes at a time, wherever they
// come from.
#include "cuda/access.cuh"
#include "slicing/cuda/atomics.cuh"
#include "slicing/cuda/kernels.h"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 128, kAtOnce = 4, kPackBytes = 16;

// A pack, as the aligned words that hold it. Only storing it waits for its loads, so that several can be in flight.
template <class Word>
struct Unaligned {
  static constexpr int kSlack = 3 / sizeof(Word);  // What it may read after the pack.

  Pack<uint32_t, 4> words;
  uint32_t last, shift;

  __device__ void load(const Word* at) {
    const auto address = reinterpret_cast<uintptr_t>(at);
    const auto* aligned = reinterpret_cast<const uint32_t*>(address / 4 * 4);
    if (address % kPackBytes == 0) return void(words = words.load(aligned));
    for (int i = 0; i < 4; ++i) words[i] = __ldg(aligned + i);
    shift = kSlack ? address % 4 * 8 : 0;
    if (shift) last = __ldg(aligned + 4);
  }

  __device__ void store(Word* aligned) {
    if constexpr (kSlack > 0) {
      for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], i < 3 ? words[i + 1] : last, shift);
    }
    words.store(reinterpret_cast<uint32_t*>(aligned));
  }
};

struct Plan {
  SliceProblem problem;
  Radix width;
  SmallDivisor step;  // The width, but no more than a tile.
};

// A block's cells, as kAtOnce units of kCount for each thread, with a table of where their lines are in the matrices.
template <class Value, int kCount>
class Tile {
 public:
  static constexpr int kCells = kThreads * kAtOnce * kCount;

  // There are at least kCount cells in a line.
  __device__ explicit Tile(const Plan& plan) : step_(plan.step) {
    __shared__ Line lines[kThreads * kAtOnce + 1];
    lines_ = lines;
    const Windows& windows = plan.problem.windows;
    int64_t first_line = int64_t{blockIdx.x} * kCells;
    cells = static_cast<Value*>(plan.problem.cells) + first_line;
    size = lesser<int64_t>(kCells, windows.cells() - first_line);
    const int64_t across = plan.width.take(first_line);
    lead_ = greater<int64_t>(across + step_.value - windows.width, 0);
    JAXOPS_ROLLED
    for (int i = threadIdx.x; i <= line_of(size - 1); i += kThreads) {
      const Origin origin = windows.origin(first_line + i);
      const int64_t start = i * windows.width - across;
      const Interval near{greater<int64_t>(-start, 0), lesser(windows.width, 2 * kCells - start)};
      const Interval taken =
          windows.has_row(origin.row) ? windows.inside(origin.column, near) : Interval{-start, -start};
      lines[i] = {plan.problem.values_of<Value>(origin.item) + origin.row * windows.columns + origin.column - start,
                  static_cast<int32_t>(start + taken.begin), static_cast<int32_t>(start + taken.end)};
    }
    __syncthreads();
  }

  // The first cell of one of the thread's units.
  static __device__ int unit(int i) { return (i * kThreads + threadIdx.x) * kCount; }

  // Where a cell is in its matrix, if it and the next `count - 1` are side by side there.
  __device__ Value* find(int cell, int count = 1) const {
    if (cell >= size) return nullptr;
    const Line line = lines_[line_of(cell)];
    return cell >= line.begin && cell + count <= line.end ? line.base + cell : nullptr;
  }

  // Whether a unit is within one line, and wholly outside its matrix.
  __device__ bool is_outside(int cell) const {
    if (cell + kCount > size || line_of(cell) != line_of(cell + kCount - 1)) return false;
    return cell + kCount <= lines_[line_of(cell)].begin || cell >= lines_[line_of(cell)].end;
  }

  Value* cells;
  int size;

 private:
  struct alignas(16) Line {
    Value* base;
    int32_t begin, end;  // Each of these cells is at base + cell.
  };

  __device__ int line_of(int cell) const { return step_.divide(lead_ + cell).quotient; }

  const Line* lines_;
  SmallDivisor step_;
  int lead_;
};

template <class Word>
__global__ void __launch_bounds__(kThreads) copy_packs_kernel(const __grid_constant__ Plan plan) {
  constexpr int kCount = kPackBytes / sizeof(Word), kSlack = Unaligned<Word>::kSlack;
  const Tile<Word, kCount> tile(plan);
  Unaligned<Word> packs[kAtOnce] = {};
  int ragged = 0;  // A bit for each pack that spans lines or an edge.
  for (int i = 0; i < kAtOnce; ++i) {
    const Word* source = tile.find(tile.unit(i), kCount);
    if (kSlack && reinterpret_cast<uintptr_t>(source) % 4) source = tile.find(tile.unit(i), kCount + kSlack);
    source ? packs[i].load(source) : void(ragged |= !tile.is_outside(tile.unit(i)) << i);
  }
  for (int i = 0; i < kAtOnce; ++i) {
    if (!(ragged >> i & 1)) packs[i].store(tile.cells + tile.unit(i));
  }
  for (; ragged; ragged &= ragged - 1) {
    const int first = tile.unit(__ffs(ragged) - 1);
    JAXOPS_ROLLED
    for (int cell = first; cell < lesser(first + kCount, tile.size); ++cell) {
      const Word* source = tile.find(cell);
      tile.cells[cell] = source ? __ldg(source) : Word{};
    }
  }
}

// For lines so short that many packs would span two.
template <class Word, int kCount>
__global__ void __launch_bounds__(kThreads) copy_cells_kernel(const __grid_constant__ Plan plan) {
  const Tile<Word, kCount> tile(plan);
  Word words[kAtOnce * kCount] = {};
  for (int i = 0; i < kAtOnce * kCount; ++i) {
    if (const Word* source = tile.find(i * kThreads + threadIdx.x)) words[i] = __ldg(source);
  }
  for (int i = 0; i < kAtOnce * kCount; ++i) {
    if (const int cell = i * kThreads + threadIdx.x; cell < tile.size) tile.cells[cell] = words[i];
  }
}

// `sums` has the layout of the matrices.
template <class Value>
__global__ void __launch_bounds__(kThreads) add_kernel(const __grid_constant__ Plan plan, SumOf<Value>* sums) {
  const Tile<Value, 1> tile(plan);
  Value values[kAtOnce];
  for (int i = 0; i < kAtOnce; ++i) values[i] = tile.cells[lesser(tile.unit(i), tile.size - 1)];
  for (int i = 0; i < kAtOnce; ++i) {
    const Value* to = tile.find(tile.unit(i));
    if (to) add_atomically(sums + (to - plan.problem.values_of<Value>(0)), to_sum(values[i]));
  }
}

// Clears the sums that the windows add to, or afterwards rounds them into the matrices.
template <class Half>
__global__ void __launch_bounds__(kThreads)
    touched_kernel(const __grid_constant__ Plan plan, float* sums, bool clears) {
  const Tile<Half, 1> tile(plan);
  for (int i = 0; i < kAtOnce; ++i) {
    Half* to = tile.find(tile.unit(i));
    if (!to) continue;
    float& sum = sums[to - plan.problem.values_of<Half>(0)];
    clears ? void(sum = 0) : void(*to = from_sum<Half>(sum));
  }
}

template <class... Arguments>
void launch(void (*kernel)(Plan, Arguments...), int64_t unit_cells, const SliceProblem& problem, cudaStream_t stream,
            Arguments... arguments) {
  const int64_t width = problem.windows.width, tile_cells = kThreads * kAtOnce * unit_cells;
  const Plan plan{problem, Radix(width), SmallDivisor(lesser(width, tile_cells))};
  kernel<<<ceil_div(problem.windows.cells(), tile_cells), kThreads, 0, stream>>>(plan, arguments...);
  check(cudaGetLastError());
}

}  // namespace

void add_half_windows(const SliceProblem& problem, float* sums, cudaStream_t stream) {
  visit_half(problem.type, [&]<class Half>(Half) {
    launch(touched_kernel<Half>, 1, problem, stream, sums, true);
    launch(add_kernel<Half>, 1, problem, stream, sums);
    launch(touched_kernel<Half>, 1, problem, stream, sums, false);
  });
}

void slice_dense(const SliceProblem& problem, cudaStream_t stream) {
  const int64_t width = problem.windows.width;
  auto copy = [&]<class Word>(Word) {
    constexpr int kCount = kPackBytes / sizeof(Word), kNarrowCount = sizeof(Word) < 4 ? 4 : 1;
    if (width % kCount == 0 || width >= kWarpSize * kCount)
      return launch(copy_packs_kernel<Word>, kCount, problem, stream);
    if constexpr (kCount > 1) {
      width >= kNarrowCount ? launch(copy_cells_kernel<Word, kNarrowCount>, kNarrowCount, problem, stream)
                            : launch(copy_cells_kernel<Word, 1>, 1, problem, stream);
    }
  };
  if (problem.adjoint) {
    visit_gradient(problem.type, [&]<class Value>(Value) {
      launch(add_kernel<Value>, 1, problem, stream, problem.values_of<Value>(0));
    });
  } else {
    problem.type.bytes == sizeof(uint4) ? copy(uint4{}) : visit_word(problem.type.bytes, copy);
  }
}

}  // namespace jaxops::cuda
