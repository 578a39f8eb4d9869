// Maxima of small windows, and their gradient. Each result gathers all its sources at once and is written once, so the
// work is little more than a copy.
#include "pooling/cpu/gather_channels.h"
#include "pooling/cpu/gather_windows.h"
#include "pooling/cpu/kernels.h"
#include "pooling/cpu/overlaps.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

constexpr double kCachedValues = 128 * 1024;

// A gather takes a step for each tap of a vector of windows, and `scatter` one for each window, which costs more where
// windows crowd or the result outgrows the cache.
bool beats_scatter(const PoolProblem& problem, double taps, int lanes) {
  const Axis& axis = problem.axes[2];
  const int32_t stride = axis.pace(1);
  if (problem.channels >= lanes) return taps <= (stride == 1 ? 1.5 : 4) * lanes;
  const int64_t width = axis.windows * problem.channels;
  const double used_lanes = 1.0 * lanes * width / round_up<int64_t>(width, kWindowVectors * lanes);
  return !axis.is_adaptive && (stride == 1 || (stride == 2 && problem.channels == 1)) && taps <= 3 * used_lanes;
}

// In values: the links, and the source rows that the next row of results reads again.
double footprint(const PoolProblem& problem, const Tiling::Sizes& results, const Tiling::Sizes& sources) {
  using enum Tiling::Cut;
  const bool adjoint = is_adjoint(problem.task);
  double links = 0;
  for (int i = 0; i < 3; ++i) links += results[i] * (1 + problem.axes[i].most_sources(adjoint));
  const double rows = (problem.rank > 1) * problem.axes[1].most_sources(adjoint);
  return links * sizeof(Link) / sizeof(float) + rows * sources[kWidth] * sources[kChannels];
}

}  // namespace

bool suits_gather(const PoolProblem& problem) {
  constexpr int kMostTaps = 16;  // Of a maximum. More are quicker one axis at a time.
  constexpr int kMostDilation = 64;
  if (problem.wide_codes || !(is_maximum(problem.task) || problem.task == Task::kScatter)) return false;
  // Tiles are not cut much smaller than a window, and their links would then outweigh the arrays.
  if (std::ranges::any_of(problem.axes, [](const Axis& axis) { return axis.dilation > kMostDilation; })) return false;
  const int bytes = size_of(problem.source_type);
  if (problem.task == Task::kScatter) return beats_scatter(problem, problem.taps(), kVectorBytes / greater(bytes, 4));
  return problem.channels * greater(bytes, 2) >= kVectorBytes && problem.taps() <= kMostTaps &&
         group_size(problem.task, problem.axes[2]) == 1;
}

void gather(const PoolProblem& given, const Threads& threads) {
  using enum Tiling::Cut;
  const PoolProblem problem = with_convenient_planes(given);
  const Tiling tiling(problem, threads, {kPlanes, kDepth, kHeight, kWidth, kChannels}, kCachedValues,
                      std::bind_front(footprint, problem));
  visit_constant<Task::kMax, Task::kArgMax, Task::kScatter>(problem.task, [&]<Task kTask>(Constant<kTask>) {
    visit_pooled<kTask>(problem.source_type, [&]<class Pixel>(Pixel) {
      if constexpr (kTask == Task::kScatter) {
        if (problem.channels < kLanes<RealOf<Pixel>>) return tiling.run<WindowGatherer<Pixel>>(threads);
      }
      tiling.run<ChannelGatherer<kTask, Pixel>>(threads);
    });
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
