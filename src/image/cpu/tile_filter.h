// Resamples one tile of the result: a band of as many rows as a vector has lanes.
//
// The vertical pass has its vectors along the source's rows. A transposition then gives each lane one row of the band,
// so that the horizontal pass is whole vectors too, whatever the channels, and another turns the rows back.
#pragma once

#include <vector>

#include "cpu/pixel_vectors.h"
#include "image/resample_problem.h"

namespace jaxops::cpu::JAXOPS_ISA {

template <class Real>
class TileFilter {
 public:
  static constexpr int kRows = kLanes<Real>;

  explicit TileFilter(const ResampleProblem& problem) : problem_(problem), channels_(problem.channels) {}

  void select(int64_t image, const Taps<Real>& across, const Taps<Real>& down) {
    image_ = image, across_ = across, down_ = down;
    auto fill = problem_.fill.item<Real>(image), mean = problem_.mean.item<Real>(image);
    auto std = problem_.std.item<Real>(image);
    for (size_t c = 0; c < channels_.size(); ++c) channels_[c] = {fill[c], mean[c], 1 / std[c]};
  }

  void run(Interval columns, Interval rows) {
    if (!(rows & down_.result).count) return pad(columns, rows);
    Interval span = across_.span(columns);
    grow(filtered_, int64_t{span.count} * problem_.channels + kRows);
    grow(finished_, int64_t{columns.count} * problem_.channels + kRows);
    visit_byte_or_float<Real>(problem_.source_type, [&]<class Pixel>(Pixel) { filter_down<Pixel>(span, rows); });
    problem_.source_type == StoredType::kUint8 ? filter_across<true>(span, columns, rows)
                                               : filter_across<false>(span, columns, rows);
    visit_byte_or_float<Real>(problem_.result_type, [&]<class Pixel>(Pixel) { write<Pixel>(columns, rows); });
  }

 private:
  using Column = Vector<Real>;
  static constexpr int kStripVectors = 8, kStrip = kStripVectors * kRows;

  struct Channel {
    Real fill, mean, gain;
  };

  static void grow(std::vector<Column>& buffer, size_t size) { buffer.resize(std::max(buffer.size(), size)); }

  template <class Pixel>
  void filter_down(Interval span, Interval rows) {
    const int64_t pitch = int64_t{problem_.source_size[kX]} * problem_.channels;
    const int64_t start = int64_t{span.first} * problem_.channels, values = int64_t{span.count} * problem_.channels;
    const Pixel* image = problem_.source.item<Pixel>(image_);
    struct Row {
      const Pixel* source;
      const Real *weights, *weights_end;  // Without the zeros that pad the window.
    } band[kRows] = {};
    for (int r = 0; r < rows.count; ++r) {
      if (int y = rows.first + r; down_.result.contains(y)) {
        Row row{image + down_.first(y) * pitch + start, down_.weights_of(y), down_.weights_of(y) + down_.count};
        while (row.weights < row.weights_end && row.weights_end[-1] == 0) --row.weights_end;
        while (row.weights < row.weights_end && row.weights[0] == 0) ++row.weights, row.source += pitch;
        band[r] = row;
      }
    }

    auto strip = [&]<int kVectors>(int64_t first, auto load_at) {
      Column sums[kVectors][kRows];
      for (int r = 0; r < kRows; ++r) {
        Column sum[kVectors] = {};
        const Pixel* source = band[r].source;
        for (const Real* tap = band[r].weights; tap < band[r].weights_end; ++tap, source += pitch) {
          const Real weight = *tap;
          if (!std::is_same_v<Pixel, uint8_t> && weight == 0) continue;
          // A band reads more rows than the processor's own prefetcher follows.
          for (size_t line = 0; line < kVectors * kRows * sizeof(Pixel); line += 64) {
            __builtin_prefetch(reinterpret_cast<const char*>(source + first + kStrip) + 128 + line, 0, 2);
          }
          for (int v = 0; v < kVectors; ++v) sum[v] += weight * load_at(source + first + v * kRows);
        }
        for (int v = 0; v < kVectors; ++v) sums[v][r] = sum[v];
      }
      for (int v = 0; v < kVectors; ++v) transpose<Real>(sums[v], &filtered_[first + v * kRows]);
    };
    auto whole = [](const Pixel* pixels) { return load_pixels<Real>(pixels); };
    int64_t i = 0;
    for (; i + kStrip <= values; i += kStrip) strip.template operator()<kStripVectors>(i, whole);
    if (i == values) return;
    // The last strip overlaps the one before, which is quicker than a narrower one.
    if (values >= kStrip) return strip.template operator()<kStripVectors>(values - kStrip, whole);
    if (values < kRows) {  // The spare lanes are never used, so they may read on into the image.
      const Pixel* end = image + pitch * problem_.source_size[kY];
      return strip.template operator()<1>(0, [&](const Pixel* pixels) {
        return end - pixels >= kRows ? whole(pixels) : load_pixels<Real>(pixels, values);
      });
    }
    for (; i < values; i += kRows) strip.template operator()<1>(std::min(i, values - kRows), whole);
  }

  template <bool kBytes>
  void filter_across(Interval span, Interval columns, Interval rows) {
    int c = 0;
    for (; c + 4 <= problem_.channels; c += 4) filter_channels<4, kBytes>(c, span, columns, rows);
    if (problem_.channels - c == 3) filter_channels<3, kBytes>(c, span, columns, rows);
    if (problem_.channels - c == 2) filter_channels<2, kBytes>(c, span, columns, rows);
    if (problem_.channels - c == 1) filter_channels<1, kBytes>(c, span, columns, rows);
  }

  // On their bits, because compilers find the minimum and maximum instructions only for integers.
  static Column clamp_to_bytes(Column values) {
    using Bits = decltype(values < values);
    return Column(clamp(Bits(values), Bits{}, Bits(splat<Real>(255))));
  }

  // For kChannels channels from `channel` on.
  template <int kChannels, bool kBytes>
  void filter_channels(int channel, Interval span, Interval columns, Interval rows) {
    const int64_t channels = problem_.channels;
    const int64_t pixel_step = problem_.planar_result ? 1 : channels;
    const int64_t channel_step = problem_.planar_result ? columns.count : 1;
    const Taps<Real> across = across_;
    const Normalizer<Real> normalizer(problem_.divide_by_255);
    const bool has_padding = (rows & down_.result).count < rows.count;
    Column padding{};
    for (int r = 0; r < kRows; ++r) padding[r] = !down_.result.contains(rows.first + r);
    Channel constants[kChannels];
    std::copy_n(&channels_[channel], kChannels, constants);

    const Column* filtered = filtered_.data() + channel;
    Column* finished = finished_.data() + channel * channel_step;
    for (int x = columns.first; x < columns.end(); ++x, finished += pixel_step) {
      Column sum[kChannels] = {};
      if (across.result.contains(x)) {
        const Real* weights = across.weights_of(x);
        const Column* source = filtered + (across.first(x) - span.first) * channels;
        for (int tap = 0; tap < across.count; ++tap, source += channels) {
          if (!kBytes && weights[tap] == 0) continue;
          for (int c = 0; c < kChannels; ++c) sum[c] += weights[tap] * source[c];
        }
        for (int c = 0; c < kChannels; ++c) {
          if (kBytes) sum[c] = clamp_to_bytes(sum[c]);
          if (has_padding) sum[c] = padding != 0 ? splat(constants[c].fill) : sum[c];
        }
      } else {
        for (int c = 0; c < kChannels; ++c) sum[c] = splat(constants[c].fill);
      }
      for (int c = 0; c < kChannels; ++c) {
        finished[c * channel_step] = normalizer(sum[c], constants[c].mean, constants[c].gain);
      }
    }
  }

  // Calls visit(plane, first value of the tile in the result, row pitch, values in a row of the tile).
  template <class Pixel, class Visit>
  void for_each_plane(Interval columns, Interval rows, Visit visit) const {
    const int64_t planes = problem_.planar_result ? problem_.channels : 1, depth = problem_.channels / planes;
    const int64_t pitch = problem_.result_size[kX] * depth;
    for (int64_t plane = 0; plane < planes; ++plane) {
      int64_t row = (image_ * planes + plane) * problem_.result_size[kY] + rows.first;
      visit(plane, static_cast<Pixel*>(problem_.result) + row * pitch + columns.first * depth, pitch,
            columns.count * depth);
    }
  }

  template <class Pixel>
  void write(Interval columns, Interval rows) const {
    for_each_plane<Pixel>(columns, rows, [&](int64_t plane, Pixel* result, int64_t pitch, int64_t values) {
      const Column* finished = finished_.data() + plane * values;
      for (int64_t i = 0; i < values; i += kRows) {
        int64_t first = std::max<int64_t>(0, std::min(i, values - kRows));
        Column square[kRows];
        transpose<Real>(finished + first, square);
        if (rows.count == kRows && values >= kRows) {
          for (int r = 0; r < kRows; ++r) {
            __builtin_prefetch(result + r * pitch + first + 256 / sizeof(Pixel), 1);
            store_pixels<Real>(result + r * pitch + first, square[r]);
          }
        } else {
          write_part(square, result + first, pitch, rows.count, std::min<int64_t>(values, kRows));
        }
      }
    });
  }

  template <class Pixel>
  static void write_part(const Column* square, Pixel* result, int64_t pitch, int rows, int values) {
    for (int r = 0; r < rows; ++r, result += pitch) {
      // Spare lanes may spill into the rows that follow at once, which are written next.
      const bool has_room = (pitch == values ? rows - r : 1) * values >= kRows;
      has_room ? store_pixels<Real>(result, square[r]) : store_pixels<Real>(result, square[r], values);
    }
  }

  // For a tile that has only fill.
  void pad(Interval columns, Interval rows) const {
    const Normalizer<Real> normalizer(problem_.divide_by_255);
    visit_byte_or_float<Real>(problem_.result_type, [&]<class Pixel>(Pixel) {
      for_each_plane<Pixel>(columns, rows, [&](int64_t plane, Pixel* result, int64_t pitch, int64_t values) {
        const int64_t depth = values / columns.count;
        for (int64_t i = 0; i < depth; ++i) {
          const Channel& channel = channels_[plane + i];
          result[i] = from_real<Pixel>(normalizer(channel.fill, channel.mean, channel.gain));
        }
        repeat(result, depth, values);
        for (int r = 1; r < rows.count; ++r) std::copy_n(result, values, result + r * pitch);
      });
    });
  }

  const ResampleProblem& problem_;
  int64_t image_;
  Taps<Real> across_, down_;
  std::vector<Channel> channels_;
  std::vector<Column> filtered_;  // After the vertical pass, in the source's order.
  std::vector<Column> finished_;  // In the result's order.
};

}  // namespace jaxops::cpu::JAXOPS_ISA
