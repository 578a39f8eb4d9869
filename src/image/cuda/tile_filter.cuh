// Resamples one tile: a vertical pass from the source into shared memory, then a horizontal pass into the result.
#pragma once

#include "image/cuda/tile_plan.cuh"

namespace jaxops::cuda {

inline constexpr int kTilesAtOnce = 8;

// What all threads share stays here rather than in their registers, which the vertical pass needs.
template <class Real>
struct TileMemory {
  Pack<Real, kBandRows> slots[kSlots<Real> + kSlots<Real> / 8];
  Pack<Real, kBandRows> partial_sums[kFewestColumns * kTileChannels];  // Of a tile that takes several passes.
  Pack<Real, 4> constants[kTileChannels];                              // Fill, mean and gain.
  Plan<Real> plan;
  Tile tiles[kTilesAtOnce];
};

// The source is read in packs of kWidth values.
template <class Real, class Pixel, int kWidth>
class TileFilter {
 public:
  __device__ TileFilter(const ResampleProblem& problem, TileMemory<Real>& shared, const Tile& tile)
      : problem_(problem), shared_(shared), plan_(shared.plan), tiling_(shared.plan.tiling), tile_(tile) {}

  // Asks for all the tile's source at once, where the loop over the taps would wait for each row in turn.
  __device__ void prefetch() const {
    constexpr int kLineValues = 128 / sizeof(Pixel);
    if (splits_pixels() || sizeof(Pixel) > 2) return;  // The tiles in flight must fit in the L2 cache.
    const Interval rows = tile_.source_rows;
    const int values = tile_.source_columns.count * problem_.channels;
    const int pitch = problem_.source_size[kX] * problem_.channels;
    const Pixel* origin = static_cast<const Pixel*>(plan_.source) + tile_.source_columns.first * problem_.channels;
#pragma unroll 1
    for (int row = threadIdx.x / 8; row < lesser(rows.count, 64); row += kTileThreads / 8) {
      const Pixel* source = origin + int64_t{rows.first + row} * pitch;
#pragma unroll 1
      for (int i = threadIdx.x % 8 * kLineValues; i < values; i += 8 * kLineValues) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(source + i));
      }
    }
  }

  // The block must meet at a barrier before each call. `meanwhile` runs once the source has been read.
  template <class Meanwhile>
  __device__ void run(Meanwhile meanwhile) const {
    if (threadIdx.x < tile_.channels.count) {
      int c = tile_.channels.first + threadIdx.x;
      shared_.constants[threadIdx.x] = {plan_.fill[c] / kSumScale, plan_.mean[c], 1 / plan_.std[c]};
    }
    for (int first = tile_.source_columns.first;; first += tiling_.pass_pixels) {
      filter_down(Interval{first, tiling_.pass_pixels} & tile_.source_columns);
      __syncthreads();
      const Interval span = tile_.source_columns, pass = Interval{first, tiling_.pass_pixels} & span;
      const bool finishes = pass.end() == span.end();
      if (finishes) meanwhile();
      if (tiling_.bands % kStackBands == 0) {
        filter_across<kStackBands>(pass, true, true);
      } else {
        filter_across<1>(pass, first == span.first, finishes);
      }
      if (finishes) return;
      __syncthreads();
    }
  }

 private:
  using Band = Pack<Real, kBandRows>;
  static constexpr bool kBytes = std::is_same_v<Pixel, uint8_t>, kSubnormal = kBytes && std::is_same_v<Real, float>;
  static constexpr Real kSumScale = kSubnormal ? kByteSumScale : 1;

  // Bytes stay in whole words until they are used, or each would take a register.
  static constexpr bool kWords = kSubnormal && kWidth > 1;
  using Stored = std::conditional_t<kWords, uint32_t, Pixel>;
  using Loaded = Pack<Stored, kWords ? kWidth / 4 : kWidth>;

  static __device__ Real value_of(const Loaded& pack, int i) {
    if constexpr (kWords) {
      return __uint_as_float(__byte_perm(pack[i / 4], 0, 0x4440 + i % 4));
    } else if constexpr (kSubnormal) {
      return __uint_as_float(pack[i]);
    } else {
      return to_real<Real>(pack[i]);
    }
  }

  // One slot of padding after every eight keeps strided accesses off the same banks.
  __device__ Band& slot(uint32_t index) const { return shared_.slots[index + index / 8]; }

  __device__ bool splits_pixels() const { return problem_.channels > kTileChannels; }

  // The slots before a pass's first value, so that the first slot starts a pack.
  __device__ int lead(Interval pass) const { return static_cast<uint32_t>(pass.first * problem_.channels) % kWidth; }

  // A thread takes one pack, or four single values, through the rows of one band.
  __device__ void filter_down(Interval pass) const {
    constexpr int kPacks = kWidth == 1 ? 4 : 1;
    const uint32_t pitch = problem_.source_size[kX] * problem_.channels * sizeof(Pixel);
    const Taps<Real>& down = plan_.down;
#pragma unroll 1
    for (int job = threadIdx.x;; job += kTileThreads) {
      const auto [band, place] = tiling_.band_slots.divide(job * kWidth * kPacks);
      if (band * kBandRows >= tile_.rows.count) break;
      const int first_slot = static_cast<uint32_t>(place) / kPacks, pack_step = tiling_.band_slots.value / kPacks;
      const int used = lead(pass) + pass.count * tiling_.channels.value;
      const uint32_t entry = tile_.rows.first + band * kBandRows - down.origin;
      if (first_slot >= used || entry >= down.entries) continue;

      // In bytes along a source row. Slots past the last value repeat it, which keeps every load within the image.
      uint32_t columns[kPacks];
      for (int i = 0; i < kPacks; ++i) {
        uint32_t index = lesser(first_slot + i * pack_step, used - 1);
        if (splits_pixels()) {
          index = index / kTileChannels * problem_.channels +
                  lesser<int>(index % kTileChannels, tile_.channels.count - kWidth);
        }
        columns[i] = (index + pass.first * problem_.channels + tile_.channels.first - lead(pass)) * sizeof(Pixel);
      }
      const auto firsts = Pack<int32_t, kBandRows>::load(down.firsts + entry);
      const char* source = static_cast<const char*>(plan_.source) + columns[0];
      const Real* weights = down.weights + entry;
      const int tap_stride = down.tap_stride;
      Band sums[kPacks][kWidth] = {};
      constexpr int kTapsInFlight = kWords ? 5 : 2;  // As many as the registers hold.
#pragma unroll kTapsInFlight
      for (int taps = down.count; taps > 0; --taps, weights += tap_stride, source += pitch) {
        const Band weight = Band::load(weights);
        Loaded packs[kBandRows][kPacks];
        for (int r = 0; r < kBandRows; ++r) {
          const char* row = source + uint64_t{static_cast<uint32_t>(firsts[r])} * pitch;
          for (int i = 0; i < kPacks; ++i) {
            packs[r][i] = Loaded::load(reinterpret_cast<const Stored*>(row + (columns[i] - columns[0])));
          }
        }
        for (int r = 0; r < kBandRows; ++r) {
          for (int i = 0; i < kPacks; ++i) {
            for (int j = 0; j < kWidth; ++j) add(sums[i][j][r], weight[r], value_of(packs[r][i], j));
          }
        }
      }
      for (int i = 0; i < kPacks; ++i) {
        Band* slots = &slot(band * tiling_.band_slots.value + first_slot + i * pack_step);
        for (int j = 0; j < kWidth; ++j) slots[j] = sums[i][j];
      }
    }
  }

  // A zero weight pads a window, and must not pass a NaN on.
  static __device__ void add(Real& sum, Real weight, Real value) {
    Real added = fma(weight, value, sum);
    sum = kBytes || weight != 0 ? added : sum;
  }

  // A thread takes one channel of one column through the rows of kBands bands. A stack always has a single pass.
  template <int kBands>
  __device__ void filter_across(Interval pass, bool starts, bool finishes) const {
    constexpr int kRows = kBands * kBandRows;
    const Taps<Real>& across = plan_.across;
    const bool planar = problem_.planar_result;
#pragma unroll 1
    for (int job = threadIdx.x;; job += kTileThreads) {
      const auto [group, value] = tiling_.band_values.divide(job);
      if (group * kRows >= tile_.rows.count) break;
      const auto [outer, inner] = (planar ? tiling_.columns : tiling_.channels).divide(value);
      const int column = planar ? inner : outer, channel = planar ? outer : inner;
      if (column >= tile_.columns.count || channel >= tile_.channels.count) continue;
      const int x = tile_.columns.first + column, y = tile_.rows.first + group * kRows;

      Pack<Band, kBands> sums{};
      const Interval rows = across.result.contains(x) ? Interval{y, kRows} & plan_.down.result : Interval{};
      if (rows.count) {
        if (!starts) sums[0] = shared_.partial_sums[job];
        const int first = __ldg(across.firsts + (x - across.origin));
        const Interval part = kBands > 1 ? Interval{first, across.count} : Interval{first, across.count} & pass;
        const int tap_stride = across.tap_stride, channels = tiling_.channels.value;
        const int band_slots = tiling_.band_slots.value, band_pitch = band_slots + band_slots / 8;
        const Real* weights =
            across.weights + (x - across.origin + (kBands > 1 ? 0 : (part.first - first) * tap_stride));
        int index = group * kBands * band_slots + lead(pass) + (part.first - pass.first) * channels + channel;
        constexpr int kTaps = 6;  // Their weights are fetched together.
#pragma unroll 1
        for (int taps = part.count; taps > 0; taps -= kTaps) {
          Real weight[kTaps];
#pragma unroll
          for (int t = 0; t < kTaps; ++t, weights += tap_stride) weight[t] = t < taps ? __ldg(weights) : 0;
#pragma unroll
          for (int t = 0; t < kTaps && t < taps; ++t, index += channels) {
            for (int b = 0; b < kBands; ++b) {
              const Band values = (&slot(index))[b * band_pitch];
              for (int r = 0; r < kBandRows; ++r) add(sums[b][r], weight[t], values[r]);
            }
          }
        }
      }
      if (finishes) {
        write(bit_cast<Pack<Real, kRows>>(sums), x, y, channel, rows);
      } else {
        shared_.partial_sums[job] = sums[0];
      }
    }
  }

  // Normalizes and stores a column of rows from y on. Those outside `filtered` get the fill.
  template <int kRows>
  __device__ void write(Pack<Real, kRows> values, int x, int y, int channel, Interval filtered) const {
    Normalizer<Real> normalizer(problem_.divide_by_255);
    normalizer.lead *= kSumScale, normalizer.rest *= kSumScale;
    const auto [fill, mean, gain, unused] = shared_.constants[channel].values;
    if constexpr (kBytes) {
      for (int r = 0; r < kRows; ++r) values[r] = fmin(fmax(values[r], Real(0)), 255 / kSumScale);
    }
    if (filtered.count < kRows) {
      for (int r = 0; r < kRows; ++r) values[r] = filtered.contains(y + r) ? values[r] : fill;
    }
    for (int r = 0; r < kRows; ++r) values[r] = normalizer(values[r], mean, gain);

    const auto [width, height] = problem_.result_size;
    const bool planar = problem_.planar_result;
    const uint32_t c = tile_.channels.first + channel, pitch = planar ? width : width * problem_.channels;
    const uint64_t row = planar ? uint64_t{c} * height + y : y;
    const uint64_t offset = row * pitch + (planar ? x : x * problem_.channels + c);
    visit_byte_or_float<Real>(problem_.result_type, [&]<class Result>(Result) {
      Result* result = static_cast<Result*>(plan_.result) + offset;
      const int rows = height - y;
#pragma unroll
      for (int r = 0; r < kRows; ++r, result += pitch) {
        if (r < rows) Pack<Result, 1>{from_real<Result>(values[r])}.store(result);
      }
    });
  }

  const ResampleProblem& problem_;
  TileMemory<Real>& shared_;
  const Plan<Real>& plan_;
  const Tiling& tiling_;
  const Tile& tile_;
};

}  // namespace jaxops::cuda
