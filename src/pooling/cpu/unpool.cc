// Each thread takes whole channels, so the last value for an index is simply the last one written.
#include <utility>
#include <vector>

#include "cpu/prefetch.h"
#include "pooling/cpu/kernels.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

// Some channels of one plane. Count is a constant where there is just one, which leaves no loop over them.
template <class Word, class Count>
struct Block {
  const Word* source;
  const int32_t* indices;
  Word* result;
  Count channels, pitch;
};

template <class Word, class Count>
void write(Block<Word, Count> block, int32_t values, uint32_t cells) {
  const auto [source, indices, result, channels, pitch] = block;
  if (channels == pitch) {
    std::fill_n(result, cells * pitch, 0);
  } else {
    for (int64_t cell = 0; cell < cells; ++cell) std::fill_n(result + cell * pitch, int64_t{channels}, 0);
  }
  for (int64_t at = 0; at < values * pitch; at += pitch) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const uint32_t cell = indices[at + channel];
      if (cell < cells) result[cell * pitch + channel] = source[at + channel];
    }
  }
}

template <class Word, class Count>
void read_back(Block<Word, Count> block, int32_t values, uint32_t cells, std::vector<uint8_t>& taken) {
  const auto [source, indices, result, channels, pitch] = block;
  taken.assign(cells * channels, false);
  uint8_t* is_taken = taken.data();
  // Processors predict neither a walk backward nor the cells that it names.
  constexpr int64_t kAheadValues = 512;
  const int64_t ahead = ceil_div<int64_t>(kAheadValues, channels) * pitch;
  for (int64_t at = (values - 1) * pitch; at >= 0; at -= pitch) {
    const int64_t later = greater<int64_t>(at - ahead, 0), latest = greater<int64_t>(later - ahead, 0);
    for (int64_t channel = 0; channel < channels; channel += kLineBytes / sizeof(int32_t)) {
      __builtin_prefetch(indices + latest + channel);
      __builtin_prefetch(result + later + channel);
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      __builtin_prefetch(source + lesser<uint32_t>(indices[later + channel], cells) * pitch + channel);
      const uint32_t cell = indices[at + channel];
      const bool wins = cell < cells && !std::exchange(is_taken[cell * channels + channel], true);
      result[at + channel] = wins ? source[cell * pitch + channel] : 0;
    }
  }
}

}  // namespace

void unpool(const UnpoolProblem& problem, const Threads& threads) {
  constexpr int64_t kBlocksPerThread = 2, kMinValues = 16384;
  const int64_t wanted = ceil_div(threads.count * kBlocksPerThread, problem.planes);
  const int64_t channels = round_up<int64_t>(ceil_div(problem.channels, wanted), kLineBytes / problem.value_bytes);
  const int64_t blocks = ceil_div(problem.channels, channels);
  const int64_t sources = problem.adjoint ? problem.cells : problem.values;
  const int64_t results = problem.adjoint ? problem.values : problem.cells;
  const int64_t grain = kMinValues / (results * lesser(channels, problem.channels));

  visit_word(problem.value_bytes, [&]<class Word>(Word) {
    parallel_for(threads, problem.planes * blocks, grain, [&](int64_t begin, int64_t end) {
      std::vector<uint8_t> taken;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i % blocks * channels, position = i / blocks * problem.channels;
        auto run = [&]<class Count>(Count count, Count pitch) {
          const Block<Word, Count> block{static_cast<const Word*>(problem.source) + position * sources + first,
                                         problem.indices + position * problem.values + first,
                                         static_cast<Word*>(problem.result) + position * results + first, count, pitch};
          problem.adjoint ? read_back(block, problem.values, problem.cells, taken)
                          : write(block, problem.values, problem.cells);
        };
        constexpr Constant<int64_t{1}> kOne;
        problem.channels == 1 ? run(kOne, kOne) : run(lesser(channels, problem.channels - first), problem.channels);
      }
    });
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
