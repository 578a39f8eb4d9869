// Unpooling of any size. It finds the last position that names each cell, and then moves the winners' values. It takes
// a few planes at a time, so that the table of winners stays in the L2 cache.
#include "pooling/cuda/kernels.h"
#include "pooling/cuda/lanes.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 256, kPerThread = 4;
constexpr int64_t kTableEntries = 4 << 20;
constexpr int32_t kNobody = -1;

// An array of (planes, positions, channels), and the other array, whose positions its entries name.
struct Pairing {
  int64_t size;
  Radix channels, positions;
  uint32_t others;
};

struct Entry {
  int64_t at;
  int32_t position;
  int64_t other;  // The offset that its name gives in the other array, or -1.
};

// Calls body(entry, read(entry)) for each entry of an array. A thread's reads all start before the first is used.
template <class Read, class Body>
__device__ void for_each_entry(const Pairing& array, const int32_t* names, Read read, Body body) {
  const int64_t first = int64_t{blockIdx.x} * kPerThread * kThreads + threadIdx.x;
  uint32_t named[kPerThread];
  for (int i = 0; i < kPerThread; ++i) named[i] = names[lesser(first + i * kThreads, array.size - 1)];
  Entry entries[kPerThread];
  for (int i = 0; i < kPerThread; ++i) {
    int64_t at = first + i * kThreads, plane = at;
    const int64_t channel = array.channels.take(plane), position = array.positions.take(plane);
    const int64_t other = (plane * array.others + named[i]) * array.channels.size() + channel;
    entries[i] = {at, static_cast<int32_t>(position), at < array.size && named[i] < array.others ? other : -1};
  }
  decltype(read(entries[0])) results[kPerThread] = {};
  for (int i = 0; i < kPerThread; ++i) {
    if (entries[i].other >= 0) results[i] = read(entries[i]);
  }
  for (int i = 0; i < kPerThread; ++i) {
    if (entries[i].at < array.size) body(entries[i], results[i]);
  }
}

__global__ void claim_kernel(Pairing values, const int32_t* indices, int32_t* winners) {
  auto claim = [&](Entry value) { return atomicMax(winners + value.other, value.position); };
  for_each_entry(values, indices, claim, [](Entry, int32_t) {});
}

// These two leave the table empty for the next planes.
template <class Word>
__global__ void write_kernel(Pairing cells, int32_t* winners, const Word* source, Word* result) {
  auto read = [&](Entry cell) { return __ldg(source + cell.other); };
  for_each_entry(cells, winners, read, [&](Entry cell, Word value) {
    winners[cell.at] = kNobody;
    __stcs(result + cell.at, value);
  });
}

template <class Word>
__global__ void read_back_kernel(Pairing values, const int32_t* indices, int32_t* winners, const Word* source,
                                 Word* result) {
  struct Cell {
    int32_t winner;
    Word value;
  };
  auto read = [&](Entry value) { return Cell{winners[value.other], __ldcs(source + value.other)}; };
  for_each_entry(values, indices, read, [&](Entry value, Cell cell) {
    const bool wins = value.other >= 0 && cell.winner == value.position;
    if (wins) winners[value.other] = kNobody;  // Whichever of the two a loser reads, it has lost.
    __stcs(result + value.at, wins ? cell.value : Word{});
  });
}

}  // namespace

void unpool(const UnpoolProblem& problem, int32_t* winners, cudaStream_t stream) {
  const int64_t plane_values = problem.values * problem.channels, plane_cells = problem.cells * problem.channels;
  const int64_t at_once = clamp<int64_t>(kTableEntries / greater(plane_cells, plane_values), 1, problem.planes);
  if (plane_cells) check(cudaMemsetAsync(winners, kNobody, at_once * plane_cells * sizeof(int32_t), stream));
  for (int64_t first = 0; first < problem.planes; first += at_once) {
    auto pairing = [&](int32_t positions, uint32_t others) {
      const int64_t size = lesser(at_once, problem.planes - first) * positions * problem.channels;
      return Pairing{size, Radix(problem.channels), Radix(greater(positions, 1)), others};
    };
    auto blocks = [](const Pairing& array) { return ceil_div<int64_t>(array.size, kThreads * kPerThread); };
    const Pairing values = pairing(problem.values, problem.cells), cells = pairing(problem.cells, problem.values);
    const int32_t* indices = problem.indices + first * plane_values;
    if (values.size) claim_kernel<<<blocks(values), kThreads, 0, stream>>>(values, indices, winners);
    visit_word(problem.value_bytes, [&]<class Word>(Word) {
      const Word* source = static_cast<const Word*>(problem.source);
      Word* result = static_cast<Word*>(problem.result);
      if (problem.adjoint) {
        read_back_kernel<<<blocks(values), kThreads, 0, stream>>>(
            values, indices, winners, source + first * plane_cells, result + first * plane_values);
      } else {
        write_kernel<<<blocks(cells), kThreads, 0, stream>>>(cells, winners, source + first * plane_values,
                                                             result + first * plane_cells);
      }
    });
  }
  check(cudaGetLastError());
}

}  // namespace jaxops::cuda
