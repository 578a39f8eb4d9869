// Each thread takes whole channels, so the last value for an index is simply the last one written.
#include <utility>
#include <vector>

#include "pooling/cpu/kernels.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

// Some channels of one plane.
template <class Word>
struct Block {
  const Word* source;
  const int32_t* indices;
  Word* result;
  int64_t channels, pitch;
};

template <class Word>
void write(Block<Word> block, int32_t values, uint32_t cells) {
  const auto [source, indices, result, channels, pitch] = block;
  if (channels == pitch) {
    std::fill_n(result, cells * pitch, 0);
  } else {
    for (int64_t cell = 0; cell < cells; ++cell) std::fill_n(result + cell * pitch, channels, 0);
  }
  for (int64_t at = 0; at < values * pitch; at += pitch) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const uint32_t cell = indices[at + channel];
      if (cell < cells) result[cell * pitch + channel] = source[at + channel];
    }
  }
}

template <class Word>
void read_back(Block<Word> block, int32_t values, uint32_t cells, std::vector<uint8_t>& taken) {
  const auto [source, indices, result, channels, pitch] = block;
  taken.assign(cells * channels, false);
  uint8_t* is_taken = taken.data();
  for (int64_t at = (values - 1) * pitch; at >= 0; at -= pitch) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const uint32_t cell = indices[at + channel];
      const bool wins = cell < cells && !std::exchange(is_taken[cell * channels + channel], true);
      result[at + channel] = wins ? source[cell * pitch + channel] : 0;
    }
  }
}

}  // namespace

void unpool(const UnpoolProblem& problem, const Threads& threads) {
  constexpr int64_t kBlocksPerThread = 2, kLineBytes = 64, kMinValues = 16384;
  const int64_t wanted = ceil_div(threads.count * kBlocksPerThread, problem.planes);
  const int64_t channels = round_up(ceil_div(problem.channels, wanted), kLineBytes / problem.value_bytes);
  const int64_t blocks = ceil_div(problem.channels, channels);
  const int64_t sources = problem.adjoint ? problem.cells : problem.values;
  const int64_t results = problem.adjoint ? problem.values : problem.cells;
  const int64_t grain = kMinValues / (results * lesser(channels, problem.channels));

  visit_word(problem.value_bytes, [&]<class Word>(Word) {
    parallel_for(threads, problem.planes * blocks, grain, [&](int64_t begin, int64_t end) {
      std::vector<uint8_t> taken;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i % blocks * channels, position = i / blocks * problem.channels;
        const Block<Word> block{static_cast<const Word*>(problem.source) + position * sources + first,
                                problem.indices + position * problem.values + first,
                                static_cast<Word*>(problem.result) + position * results + first,
                                lesser(channels, problem.channels - first), problem.channels};
        problem.adjoint ? read_back(block, problem.values, problem.cells, taken)
                        : write(block, problem.values, problem.cells);
      }
    });
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
