// Finds the last position that names each cell, and then moves the winners' values.
#include "cuda/access.cuh"
#include "pooling/cuda/kernels.h"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 256, kPerThread = 4;

// Calls body(first, position) for each entry of an array of `positions` a channel. `first` is the offset of that plane
// and channel in an array with one position.
template <class Body>
__device__ void for_each_entry(const UnpoolProblem& problem, int32_t positions, Body body) {
  const int64_t plane = batch_item(), size = positions * problem.channels;
  if (plane >= problem.planes) return;
  for (int i = 0; i < kPerThread; ++i) {
    const int64_t at = (int64_t{blockIdx.x} * kPerThread + i) * kThreads + threadIdx.x;
    const int64_t position = problem.channels == 1 ? at : at / problem.channels;
    auto offset = [&](int32_t count, int64_t row) { return (plane * count + row - position) * problem.channels + at; };
    if (at < size) body(position, offset);
  }
}

__global__ void claim_kernel(const UnpoolProblem problem, int32_t* __restrict__ winners) {
  for_each_entry(problem, problem.values, [&](int32_t position, auto offset) {
    const uint32_t cell = __ldg(problem.indices + offset(problem.values, position));
    if (cell < problem.cells) atomicMax(winners + offset(problem.cells, cell), position);
  });
}

template <class Word>
__global__ void write_kernel(const UnpoolProblem problem, const int32_t* __restrict__ winners, Word* __restrict__ result) {
  const Word* source = static_cast<const Word*>(problem.source);
  for_each_entry(problem, problem.cells, [&](int32_t cell, auto offset) {
    const int32_t winner = winners[offset(problem.cells, cell)];
    result[offset(problem.cells, cell)] = winner < 0 ? 0 : __ldg(source + offset(problem.values, winner));
  });
}

template <class Word>
__global__ void read_back_kernel(const UnpoolProblem problem, const int32_t* __restrict__ winners,
                                 Word* __restrict__ result) {
  const Word* source = static_cast<const Word*>(problem.source);
  for_each_entry(problem, problem.values, [&](int32_t position, auto offset) {
    const uint32_t cell = __ldg(problem.indices + offset(problem.values, position));
    const bool wins = cell < problem.cells && winners[offset(problem.cells, cell)] == position;
    result[offset(problem.values, position)] = wins ? __ldg(source + offset(problem.cells, cell)) : 0;
  });
}

}  // namespace

void unpool(const UnpoolProblem& problem, int32_t* winners, cudaStream_t stream) {
  auto grid = [&](int32_t positions) {
    return batch_grid(ceil_div<int64_t>(positions * problem.channels, kThreads * kPerThread), problem.planes);
  };
  if (problem.cells) {
    check(cudaMemsetAsync(winners, -1, problem.planes * problem.cells * problem.channels * sizeof(int32_t), stream));
  }
  if (problem.values) claim_kernel<<<grid(problem.values), kThreads, 0, stream>>>(problem, winners);
  visit_word(problem.value_bytes, [&]<class Word>(Word) {
    auto kernel = problem.adjoint ? read_back_kernel<Word> : write_kernel<Word>;
    kernel<<<grid(problem.adjoint ? problem.values : problem.cells), kThreads, 0, stream>>>(
        problem, winners, static_cast<Word*>(problem.result));
  });
  check(cudaGetLastError());
}

}  // namespace jaxops::cuda
