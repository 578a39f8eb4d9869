// Resampling: one launch tabulates each image's weights and plans its tiles, and a second computes them.
#include <bit>

#include "image/cuda/kernels.h"
#include "image/cuda/tile_filter.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kFewestSlots = 4 * kTileThreads;

struct TableLaunch {
  int32_t blocks_across;  // The rest of an image's blocks take the vertical axis.
  int32_t lanes[2];       // Threads that share a window.
  int32_t slots;          // That a tile may use.
  bool totals_only;       // For an adjoint, which first needs its forward map's.
};

template <class Real>
__global__ void __launch_bounds__(kThreads)
    table_kernel(const __grid_constant__ ResampleProblem problem, Scratch scratch, TableLaunch launch) {
  const int64_t image = batch_item();
  if (image >= problem.images) return;
  const Axis axis = blockIdx.x < launch.blocks_across ? kX : kY;
  Scaling scaling = problem.scaling(image, axis);
  if (launch.totals_only) scaling = scaling.forward();
  const Taps<Real> taps =
      problem.taps<Real>(scratch.item(image) + Plan<Real>::kBytes, axis, scaling, WeightOrder::kByTap);

  const int block = axis == kX ? blockIdx.x : blockIdx.x - launch.blocks_across;
  const int lanes = axis == kX ? launch.lanes[kX] : launch.lanes[kY], thread = block * kThreads + threadIdx.x;
  const int entry = thread >> (__ffs(lanes) - 1), lane = thread & (lanes - 1);
  if (entry < taps.entries) {
    Real scale = axis == kY && scales_bytes<Real>(problem.source_type) ? kByteWeightScale : 1;
    taps.tabulate(scaling, entry, scale, lane, lanes, [&](double total) {
      uint32_t group = ~0u >> (32 - lanes) << (threadIdx.x % 32 - lane);
      for (int step = lanes / 2; step; step /= 2) total += __shfl_xor_sync(group, total, step);
      return total;
    });
  }

  if (block || threadIdx.x != kThreads - 1 || launch.totals_only) return;
  static_assert(sizeof(Plan<Real>) <= Plan<Real>::kBytes);
  auto& plan = *reinterpret_cast<Plan<Real>*>(scratch.item(image));
  if (axis == kX) {
    plan.across = taps;
    plan.tiling = Tiling::of(problem, scaling, launch.slots);
  } else {
    int64_t pixel_bytes = problem.channels * size_of(problem.result_type);
    plan.down = taps;
    plan.fill = problem.fill.item<Real>(image);
    plan.mean = problem.mean.item<Real>(image);
    plan.std = problem.std.item<Real>(image);
    plan.source = problem.source.item(image);
    plan.result =
        static_cast<char*>(problem.result) + image * problem.result_size[kX] * problem.result_size[kY] * pixel_bytes;
  }
}

// The Scaling of a whole image, by which the host sizes its launches.
Scaling uncropped(const ResampleProblem& problem, Axis axis) {
  return {{0, problem.source_size[axis]},
          {0, problem.result_size[axis]},
          problem.filter,
          problem.antialias,
          false,
          problem.adjoint};
}

int64_t count_tiles(const ResampleProblem& problem, int slots) {
  return Tiling::of(problem, uncropped(problem, kX), slots).tiles;
}

// A few large tiles would leave most of the device idle. A tile's size does not change the order of any sum.
template <class Real>
int choose_slots(const ResampleProblem& problem) {
  int slots = kSlots<Real>;
  while (slots > kFewestSlots && count_tiles(problem, slots) * problem.images < multiprocessors()) slots /= 2;
  return slots;
}

template <class Real>
void tabulate(const ResampleProblem& problem, Scratch scratch, int slots, bool totals_only, cudaStream_t stream) {
  TableLaunch launch{.slots = slots, .totals_only = totals_only};
  int blocks[2];
  for (Axis axis : {kX, kY}) {
    Scaling scaling = totals_only ? uncropped(problem, axis).forward() : uncropped(problem, axis);
    launch.lanes[axis] = std::bit_floor<uint32_t>(clamp(scaling.max_taps() / 6, 1, 32));
    blocks[axis] = greater(ceil_div(round_up(scaling.result.count, kEntryGroup) * launch.lanes[axis], kThreads), 1);
  }
  launch.blocks_across = blocks[kX];
  table_kernel<Real>
      <<<batch_grid(blocks[kX] + blocks[kY], problem.images), kThreads, 0, stream>>>(problem, scratch, launch);
}

template <class Real, class Pixel, int kWidth>
__global__ void __launch_bounds__(kTileThreads, sizeof(Real) == 4 ? 5 : 1)
    filter_kernel(const __grid_constant__ ResampleProblem problem, Scratch scratch) {
  __shared__ TileMemory<Real> shared;
  if (batch_item() >= problem.images) return;
  const auto& plan = *reinterpret_cast<const Plan<Real>*>(scratch.item(batch_item()));
  static_assert(sizeof(plan) <= kTileThreads * sizeof(int));
  static_assert(std::has_unique_object_representations_v<Plan<Real>>, "padding would be read uninitialized");
  if (threadIdx.x < sizeof(plan) / sizeof(int)) {
    reinterpret_cast<int*>(&shared.plan)[threadIdx.x] = reinterpret_cast<const int*>(&plan)[threadIdx.x];
  }
  for (uint32_t first = blockIdx.x; first < plan.tiling.tiles; first += kTilesAtOnce * gridDim.x) {
    if (uint32_t i = kTileThreads - 1 - threadIdx.x, index = first + i * gridDim.x; i < kTilesAtOnce) {
      shared.tiles[i] = index < plan.tiling.tiles ? Tile::of(problem, plan, index) : Tile{};
    }
    __syncthreads();
    auto filter = [&](int i) { return TileFilter<Real, Pixel, kWidth>(problem, shared, shared.tiles[i]); };
    filter(0).prefetch();
    for (int i = 0; i < kTilesAtOnce; ++i) {
      const bool has_next = i + 1 < kTilesAtOnce && shared.tiles[i + 1].rows.count;
      filter(i).run([&] {
        if (has_next) filter(i + 1).prefetch();
      });
      if (!has_next && i + 1 < kTilesAtOnce) return;
      __syncthreads();
    }
  }
}

template <class Real>
void filter(const ResampleProblem& problem, Scratch scratch, int slots, cudaStream_t stream) {
  const int64_t tiles = count_tiles(problem, slots);
  // More tiles a block hide more of their latency, as long as there are blocks to fill the device several times.
  const int64_t tiles_per_block = clamp<int64_t>(tiles * problem.images / (16 * multiprocessors()), 1, 4);
  const dim3 grid = batch_grid(ceil_div(tiles, tiles_per_block), problem.images);
  visit_byte_or_float<Real>(problem.source_type, [&]<class Pixel>(Pixel) {
    // Packs need every row to start on a whole one, and every pixel too if tiles split them.
    constexpr int kNarrow = sizeof(Real) == 4 ? 4 : 1;
    constexpr int kWide = sizeof(Real) == 4 && sizeof(Pixel) == 1 ? kWidestPack : kNarrow;
    const int unit = problem.channels > kTileChannels ? problem.channels : problem.source_size[kX] * problem.channels;
    auto fits = [&](int width) { return unit % width == 0 && Pack<char, 16>::fits(problem.source.data); };
    auto kernel = fits(kWide)     ? filter_kernel<Real, Pixel, kWide>
                  : fits(kNarrow) ? filter_kernel<Real, Pixel, kNarrow>
                                  : filter_kernel<Real, Pixel, 1>;
    kernel<<<grid, kTileThreads, 0, stream>>>(problem, scratch);
  });
}

}  // namespace

void resample(const ResampleProblem& problem, Scratch scratch, cudaStream_t stream) {
  visit_compute_type(problem.source_type, problem.result_type, [&]<class Real>(Real) {
    if (scratch.bytes < Plan<Real>::kBytes + problem.table_bytes<Real>()) {
      throw std::invalid_argument("the scratch buffer of the resampler is too small");
    }
    const int slots = choose_slots<Real>(problem);
    if (problem.adjoint) tabulate<Real>(problem, scratch, slots, true, stream);
    tabulate<Real>(problem, scratch, slots, false, stream);
    filter<Real>(problem, scratch, slots, stream);
  });
  check(cudaGetLastError());
}

}  // namespace jaxops::cuda
