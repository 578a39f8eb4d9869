// How one image's result is cut into tiles. Crops are traced, so the device decides.
#pragma once

#include "cuda/access.cuh"
#include "image/resample_problem.h"

namespace jaxops::cuda {

inline constexpr int kTileThreads = 128;
// In the vertical pass a thread takes a band of rows. In the horizontal one it takes a stack of bands, if the tile's
// bands make whole stacks.
inline constexpr int kBandRows = kEntryGroup, kStackBands = 4;
inline constexpr int kTileChannels = 32;
inline constexpr int kTileValues = 4096;  // The most in a tile's result, counting one row of each band.
inline constexpr int kFewestColumns = 4;  // Narrower tiles would filter the same source columns too often.
inline constexpr int kWidestPack = 8;

// A slot of shared memory holds one value of the source, filtered down to each row of a band.
template <class Real>
inline constexpr int kSlots = 2048 * sizeof(float) / sizeof(Real);

// Converting a byte takes a slow instruction, but as the bits of a subnormal float it is already byte * 2^-149. The
// vertical weights are scaled up to keep the sums normal. This code must not be built with -ftz=true.
inline constexpr float kByteWeightScale = 0x1p100f, kByteSumScale = 0x1p49f;

template <class Real>
JAXOPS_SHARED bool scales_bytes(StoredType type) {
  return std::is_same_v<Real, float> && type == StoredType::kUint8;
}

// A tile is `bands` bands of `columns` pixels, with up to kTileChannels of their channels.
struct Tiling {
  SmallDivisor columns, channels;
  SmallDivisor band_values;  // columns * channels.
  SmallDivisor band_slots;   // A multiple of kWidestPack.
  int32_t bands;
  // The source pixels that fit in a band's slots. If a tile reads more, it is one band of kFewestColumns.
  int32_t pass_pixels;
  uint32_t channel_tiles, column_tiles;
  int64_t tiles;

  static JAXOPS_SHARED Tiling of(const ResampleProblem& problem, const Scaling& across, int slots) {
    const int width = problem.result_size[kX], image_bands = ceil_div(problem.result_size[kY], kBandRows);
    const int channels = lesser(problem.channels, kTileChannels), taps = across.max_taps();
    const int64_t from = greater(across.source.count, 1), to = greater(across.result.count, 1);
    auto pixels_in = [&](int band_slots) { return (band_slots - (kWidestPack - 1)) / channels; };
    auto columns_in = [&](int band_slots) -> int64_t {
      int pixels = pixels_in(band_slots);
      return pixels >= across.source.count ? slots : (pixels - taps - 1) * to / from + 1;
    };

    // Stacks share the most work, but wide windows need all the slots for one band.
    const bool stacks = 2 * image_bands > kStackBands && pixels_in(slots / kStackBands) >= 3 * taps &&
                        columns_in(slots / kStackBands) >= kFewestColumns;
    const int group = stacks ? kStackBands : 1, room = slots / group;
    int columns = clamp<int64_t>(columns_in(room), kFewestColumns, kTileValues / kStackBands / channels);
    // Equal widths, and whole sectors of each plane.
    const int multiple = columns >= 32 ? 8 : 1;
    columns = lesser(round_up(ceil_div(width, ceil_div(width, columns / multiple * multiple)), multiple), width);

    const int64_t span = lesser((columns - 1) * from / to + taps + 1, from);
    const int band_slots = lesser<int64_t>(round_up<int64_t>(span * channels + kWidestPack - 1, kWidestPack), room);
    const int most_bands = lesser(slots / band_slots, kTileValues / (columns * channels));
    const int bands = lesser(most_bands / group * group, round_up(image_bands, group));
    uint32_t channel_tiles = ceil_div(problem.channels, channels), column_tiles = ceil_div(width, columns);
    return {SmallDivisor(columns),
            SmallDivisor(channels),
            SmallDivisor(columns * channels),
            SmallDivisor(band_slots),
            bands,
            pixels_in(band_slots),
            channel_tiles,
            column_tiles,
            channel_tiles * column_tiles * ceil_div(image_bands, bands)};
  }
};

// The start of an image's scratch memory. Its tables follow.
template <class Real>
struct Plan {
  static constexpr int kBytes = 256;

  const void* source;
  void* result;
  Taps<Real> across, down;
  Tiling tiling;
  PerChannel::Item<Real> fill, mean, std;
};

struct Tile {
  Interval channels, columns, rows;  // Of the result.
  Interval source_columns, source_rows;

  template <class Real>
  static __device__ Tile of(const ResampleProblem& problem, const Plan<Real>& plan, uint32_t index) {
    const Tiling& tiling = plan.tiling;
    const uint32_t place = index / tiling.channel_tiles;
    const int width = tiling.columns.value, height = tiling.bands * kBandRows;
    Tile tile;
    tile.channels =
        Interval{int(index % tiling.channel_tiles) * kTileChannels, kTileChannels} & Interval{0, problem.channels};
    tile.columns = Interval{int(place % tiling.column_tiles) * width, width} & Interval{0, problem.result_size[kX]};
    tile.rows = Interval{int(place / tiling.column_tiles) * height, height} & Interval{0, problem.result_size[kY]};
    tile.source_columns = plan.across.span(tile.columns);
    tile.source_rows = plan.down.span(tile.rows);
    if (!tile.source_rows.count) tile.source_columns = {};
    return tile;
  }
};

}  // namespace jaxops::cuda
