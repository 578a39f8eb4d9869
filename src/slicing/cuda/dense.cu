// Windows of dense matrices, and their adjoint. A thread writes 16 aligned bytes at a time, wherever they come from.
#include "slicing/cuda/entries.cuh"
#include "slicing/cuda/kernels.h"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 256, kPacksAtOnce = 4, kPackBytes = 16;

using Words = Pack<uint32_t, kPackBytes / 4>;

// The aligned words that hold a pack. Loading them is apart from using them, so that several loads can be in flight.
struct Unaligned {
  Words words;
  uint32_t last;

  __device__ void load(const void* at) {
    const auto address = reinterpret_cast<uintptr_t>(at);
    const auto* aligned = reinterpret_cast<const uint32_t*>(address / 4 * 4);
    if (address % kPackBytes == 0) return void(words = Words::load(aligned));
    for (int i = 0; i < 4; ++i) words[i] = __ldg(aligned + i);
    if (address % 4) last = __ldg(aligned + 4);
  }

  __device__ Words shifted(const void* at) const {
    const uint32_t bits = reinterpret_cast<uintptr_t>(at) % 4 * 8;
    Words pack;
    for (int i = 0; i < 4; ++i) pack[i] = __funnelshift_r(words[i], i < 3 ? words[i + 1] : last, bits);
    return pack;
  }
};

// Goes through the cells of the windows, and finds each in its matrix.
template <class Value>
class Cursor {
 public:
  __device__ Cursor(const SliceProblem& problem, Radix width, int64_t cell) : problem_(problem), line_(cell) {
    across_ = width.take(line_);
    find_line();
  }

  // The cell, if it and the next `count - 1` are side by side in the matrix.
  __device__ Value* run(int count) const {
    return across_ >= taken_.begin && across_ + count <= taken_.end ? start_ + across_ : nullptr;
  }

  // There must be another cell.
  __device__ void advance() {
    if (++across_ < problem_.windows.width) return;
    across_ = 0;
    ++line_;
    find_line();
  }

 private:
  __device__ void find_line() {
    const Windows& windows = problem_.windows;
    const Origin origin = windows.origin(line_);
    taken_ = windows.has_row(origin.row) ? windows.inside(origin.column, {0, windows.width}) : Interval{};
    start_ = problem_.values_of<Value>(origin.item) + origin.row * windows.columns + origin.column;
  }

  const SliceProblem& problem_;
  int64_t line_, across_;
  Interval taken_;
  Value* start_;
};

// For a pack that spans lines or an edge.
template <class Word>
__device__ __noinline__ void copy_one_by_one(const SliceProblem& problem, Radix width, int64_t first) {
  constexpr int kCount = kPackBytes / sizeof(Word);
  const int count = lesser<int64_t>(kCount, problem.windows.cells() - first);
  Cursor<Word> cursor(problem, width, first);
  Word* const to = static_cast<Word*>(problem.cells) + first;
  JAXOPS_ROLLED
  for (int i = 0; i < count; ++i) {
    if (i) cursor.advance();
    const Word* from = cursor.run(1);
    to[i] = from ? __ldg(from) : Word{};
  }
}

template <class Word>
__global__ void __launch_bounds__(kThreads) copy_kernel(const __grid_constant__ SliceProblem problem, Radix width) {
  constexpr int kCount = kPackBytes / sizeof(Word);
  // An unaligned pack of narrow words reads up to three bytes after itself, which must then be in its row too.
  constexpr int kSlack = sizeof(Word) < 4 ? 3 / sizeof(Word) : 0;
  const int64_t first = (int64_t{blockIdx.x} * kPacksAtOnce * kThreads + threadIdx.x) * kCount;
  const int64_t cells = problem.windows.cells();
  const Word* sources[kPacksAtOnce];
  Unaligned packs[kPacksAtOnce] = {};
  for (int i = 0; i < kPacksAtOnce; ++i) {
    const Cursor<Word> cursor(problem, width, lesser(first + i * kThreads * kCount, cells - 1));
    const Word* source = cursor.run(kCount);
    sources[i] = reinterpret_cast<uintptr_t>(source) % 4 ? cursor.run(kCount + kSlack) : source;
  }
  for (int i = 0; i < kPacksAtOnce; ++i) {
    if (sources[i]) packs[i].load(sources[i]);
  }
  for (int i = 0; i < kPacksAtOnce; ++i) {
    const int64_t cell = first + i * kThreads * kCount;
    if (sources[i]) {
      *reinterpret_cast<Words*>(static_cast<Word*>(problem.cells) + cell) = packs[i].shifted(sources[i]);
    } else if (cell < cells) {
      copy_one_by_one<Word>(problem, width, cell);
    }
  }
}

template <class Value>
__global__ void __launch_bounds__(kThreads) add_kernel(const __grid_constant__ SliceProblem problem, Radix width) {
  const int64_t cell = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (cell >= problem.windows.cells()) return;
  const Value value = static_cast<const Value*>(problem.cells)[cell];
  if (Value* to = Cursor<Value>(problem, width, cell).run(1)) add_atomically(to, value);
}

}  // namespace

void slice_dense(const SliceProblem& problem, cudaStream_t stream) {
  const Radix width(problem.windows.width);
  const int64_t cells = problem.windows.cells();
  if (problem.adjoint) {
    visit_gradient(problem.type, [&]<class Value>(Value) {
      add_kernel<Value><<<ceil_div<int64_t>(cells, kThreads), kThreads, 0, stream>>>(problem, width);
    });
  } else {
    const int64_t blocks = ceil_div<int64_t>(cells * problem.type.bytes, kThreads * kPacksAtOnce * kPackBytes);
    auto launch = [&]<class Word>(Word) { copy_kernel<Word><<<blocks, kThreads, 0, stream>>>(problem, width); };
    problem.type.bytes == sizeof(uint4) ? launch(uint4{}) : visit_word(problem.type.bytes, launch);
  }
  check(cudaGetLastError());
}

}  // namespace jaxops::cuda
