// Normalization that moves the channels first, or back to last for a gradient.
#include "image/cuda/kernels.h"
#include "image/cuda/pixel_packs.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 256;

// Only gradients have a planar source, so that holds floats.
template <class Real, bool kToPlanar, class Visit>
__device__ void visit_source(StoredType type, Visit visit) {
  if constexpr (kToPlanar) {
    visit_pixel<Real>(type, visit);
  } else {
    visit_float<Real>(type, visit);
  }
}

template <int kWidth>
constexpr int kGroups = kWidth == 1 ? 4 : 2;

// For RGB and RGBA. A thread reorders groups of kWidth pixels in its registers: kChannels packs in either layout.
template <int kChannels, int kWidth, bool kToPlanar>
__global__ void __launch_bounds__(kThreads) few_channels_kernel(const __grid_constant__ NormalizeProblem problem) {
  const int64_t image = batch_item();
  const int64_t first = (int64_t{blockIdx.x} * kThreads * kGroups<kWidth> + threadIdx.x) * kWidth;
  if (image >= problem.images || first >= problem.pixels) return;
  const int remaining = lesser<int64_t>(problem.pixels - first, kThreads * kGroups<kWidth> * kWidth);
  auto exists = [&](int group) { return group * kThreads * kWidth < remaining; };
  auto locate = [&](auto* values, bool planar, int group, int pack) {
    return planar ? values + first + pack * problem.pixels + group * kThreads * kWidth
                  : values + first * kChannels + (group * kThreads * kChannels + pack) * kWidth;
  };

  const auto means = problem.mean.item<float>(image), stds = problem.std.item<float>(image);
  float mean[kChannels], std[kChannels];
  for (int c = 0; c < kChannels; ++c) mean[c] = means[c], std[c] = stds[c];

  Pack<float, kWidth> read[kGroups<kWidth>][kChannels], written[kGroups<kWidth>][kChannels];
  const void* source = problem.source.item(image);
  visit_source<float, kToPlanar>(problem.source_type, [&]<class Pixel>(Pixel) {
    for (int group = 0; group < kGroups<kWidth>; ++group) {
      for (int pack = 0; pack < kChannels; ++pack) {
        auto* at = locate(static_cast<const Pixel*>(source), !kToPlanar, exists(group) ? group : 0, pack);
        read[group][pack] = to_reals<float>(Pack<Pixel, kWidth>::load(at));
      }
    }
  });

  const Normalizer<float> normalizer(problem.divide_by_255);
  for (int c = 0; c < kChannels; ++c) {
    const float gain = 1 / std[c];
    for (int group = 0; group < kGroups<kWidth>; ++group) {
      for (int pixel = 0; pixel < kWidth; ++pixel) {
        const int planar = c * kWidth + pixel, interleaved = pixel * kChannels + c;
        const int from = kToPlanar ? interleaved : planar, to = kToPlanar ? planar : interleaved;
        written[group][to / kWidth][to % kWidth] = normalizer(read[group][from / kWidth][from % kWidth], mean[c], gain);
      }
    }
  }

  visit_float<float>(problem.result_type, [&]<class Pixel>(Pixel) {
    Pixel* result = static_cast<Pixel*>(problem.result) + image * problem.pixels * kChannels;
    for (int group = 0; group < kGroups<kWidth> && exists(group); ++group) {
      for (int pack = 0; pack < kChannels; ++pack) {
        from_reals<Pixel>(written[group][pack]).store(locate(result, kToPlanar, group, pack));
      }
    }
  });
}

template <int kChannels, int kWidth>
void launch_few_channels(const NormalizeProblem& problem, cudaStream_t stream) {
  auto kernel = problem.planar_result ? few_channels_kernel<kChannels, kWidth, true>
                                      : few_channels_kernel<kChannels, kWidth, false>;
  int64_t blocks = ceil_div<int64_t>(problem.pixels, kThreads * kGroups<kWidth> * kWidth);
  kernel<<<batch_grid(blocks, problem.images), kThreads, 0, stream>>>(problem);
}

constexpr int kTileChannels = 32;
constexpr int kValuesPerThread = 16;

struct Tiling {
  int32_t channel_bits, pixel_bits;  // A tile's sides are powers of two.
  uint32_t channel_tiles;
};

// For any channels. A block passes one tile through shared memory.
template <class Real, bool kToPlanar>
__global__ void __launch_bounds__(kThreads)
    tile_kernel(const __grid_constant__ NormalizeProblem problem, Tiling tiling) {
  __shared__ Real planes[kThreads * kValuesPerThread + 32];
  const int64_t image = batch_item();
  if (image >= problem.images) return;
  const int tile_pixels = 1 << tiling.pixel_bits, tile_channels = 1 << tiling.channel_bits;
  const int64_t first_pixel = int64_t{blockIdx.x / tiling.channel_tiles} * tile_pixels;
  const int64_t first_channel = int64_t{blockIdx.x % tiling.channel_tiles} * tile_channels;
  const int pixels = lesser<int64_t>(tile_pixels, problem.pixels - first_pixel);
  const int channels = lesser<int64_t>(tile_channels, problem.channels - first_channel);
  const int pitch = tile_pixels + (32 >> tiling.channel_bits);  // Spreads a warp's values over the banks.

  // Neighbouring threads take neighbouring values in either layout. With the channels last, each stays with one.
  auto for_each = [&](bool planar, auto visit) {
#pragma unroll
    for (int i = 0; i < kValuesPerThread; ++i) {
      const uint32_t value = i * kThreads + threadIdx.x;
      const uint32_t c = planar ? value >> tiling.pixel_bits : threadIdx.x & (tile_channels - 1);
      const uint32_t pixel = planar ? value & (tile_pixels - 1) : value >> tiling.channel_bits;
      if (c >= channels || pixel >= pixels) continue;
      visit(i, planes[c * pitch + pixel], planar ? c * problem.pixels + pixel : pixel * problem.channels + c);
    }
  };
  auto start = [&](bool planar) {
    return planar ? first_channel * problem.pixels + first_pixel : first_pixel * problem.channels + first_channel;
  };
  const int64_t own_channel = first_channel + lesser<int>(threadIdx.x & (tile_channels - 1), channels - 1);
  const Real mean = problem.mean.item<Real>(image)[own_channel], std = problem.std.item<Real>(image)[own_channel];
  const Normalizer<Real> normalizer(problem.divide_by_255);

  Real values[kValuesPerThread];
  visit_source<Real, kToPlanar>(problem.source_type, [&]<class Pixel>(Pixel) {
    const Pixel* source = problem.source.item<Pixel>(image) + start(!kToPlanar);
    Pixel read[kValuesPerThread] = {};
    for_each(!kToPlanar, [&](int i, Real&, int64_t offset) { read[i] = Pack<Pixel, 1>::load(source + offset)[0]; });
    for (int i = 0; i < kValuesPerThread; ++i) values[i] = to_real<Real>(read[i]);
  });
  const Real gain = 1 / std;
  for_each(!kToPlanar,
           [&](int i, Real& slot, int64_t) { slot = kToPlanar ? normalizer(values[i], mean, gain) : values[i]; });
  __syncthreads();
  visit_float<Real>(problem.result_type, [&]<class Pixel>(Pixel) {
    Pixel* result = static_cast<Pixel*>(problem.result) + image * problem.pixels * problem.channels + start(kToPlanar);
    for_each(kToPlanar, [&](int, Real& slot, int64_t offset) {
      result[offset] = from_real<Pixel>(kToPlanar ? slot : normalizer(slot, mean, gain));
    });
  });
}

template <class Real>
void launch_tiles(const NormalizeProblem& problem, cudaStream_t stream) {
  const int channel_bits = std::bit_width<uint32_t>(std::min<int64_t>(problem.channels, kTileChannels) - 1);
  const Tiling tiling{channel_bits, std::countr_zero<uint32_t>(kThreads * kValuesPerThread) - channel_bits,
                      static_cast<uint32_t>(ceil_div<int64_t>(problem.channels, 1 << channel_bits))};
  auto kernel = problem.planar_result ? tile_kernel<Real, true> : tile_kernel<Real, false>;
  int64_t blocks = ceil_div<int64_t>(problem.pixels, 1 << tiling.pixel_bits) * tiling.channel_tiles;
  kernel<<<batch_grid(blocks, problem.images), kThreads, 0, stream>>>(problem, tiling);
}

}  // namespace

void normalize_and_transpose(const NormalizeProblem& problem, cudaStream_t stream) {
  visit_compute_type(problem.source_type, problem.result_type, [&]<class Real>(Real) {
    const bool packed = packs_fit(problem, problem.pixels);
    auto* launch = launch_tiles<Real>;
    if (sizeof(Real) == 4 && problem.channels == 3)
      launch = packed ? launch_few_channels<3, kPackValues> : launch_few_channels<3, 1>;
    if (sizeof(Real) == 4 && problem.channels == 4)
      launch = packed ? launch_few_channels<4, kPackValues> : launch_few_channels<4, 1>;
    launch(problem, stream);
  });
  check(cudaGetLastError());
}

}  // namespace jaxops::cuda
