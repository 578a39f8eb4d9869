// Plans and launches the walk, which serves every task.
#include <cstdlib>
#ifndef K_TAPS
#define K_TAPS 3
#endif
#ifndef K_BACK_TAPS
#define K_BACK_TAPS 2
#endif
#ifndef K_PREFETCH
#define K_PREFETCH 0
#endif
#ifndef K_UNROLL
#define K_UNROLL 1
#endif
#ifndef K_BLOCKS
#define K_BLOCKS 8
#endif
constexpr int K_RING_UNROLL = K_UNROLL;
static int knob(const char* name, int fallback) { const char* s = getenv(name); return s ? atoi(s) : fallback; }
#include "pooling/cuda/kernels.h"
#include "pooling/cuda/walker.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kMaxThreads = 128, kMinThreads = 32;
constexpr size_t kMaxSharedBytes = 48 * 1024;

template <Task kTask, class Pixel, class Code, bool kPacked>
__global__ void __launch_bounds__(kMaxThreads, K_BLOCKS) walk_kernel(const __grid_constant__ Walk walk) {
  extern __shared__ __align__(16) char shared[];
  int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index >= walk.threads) return;
  int64_t column = walk.group_columns.take(index);
  const int32_t x = walk.inner_results.take(index), y = walk.middle_results.take(index);
  column += walk.groups.take(index) * walk.group_columns.size();
  if (column >= walk.lanes.columns) return;
  const int32_t first = walk.strips.take(index) * walk.strip_rows;
  const int32_t end = lesser(first + walk.strip_rows, walk.problem.axes[0].results(is_adjoint(kTask)));
  Walker<kTask, Pixel, Code, kPacked>(walk, Lanes<kPacked>(walk.lanes, index, column), y, x).run({first, end}, shared);
}

// Puts the axis to walk first. With one axis, a thread walks a few planes instead, to spread the cost of its start.
PoolProblem with_outer_axis(PoolProblem problem) {
  if (problem.rank == 2) std::swap(problem.axes[0], problem.axes[1]);
  if (problem.rank == 1) {
    int32_t rows = 8;
    const bool is_packed = problem.channels % kLanes == 0;
    while (rows > 1 && (problem.planes % rows || (!is_packed && problem.planes / rows < kLanes))) --rows;
    problem.axes[0] = Axis::fixed(rows, rows, 1, 1, 1, 0, {0, rows});
    problem.planes /= rows;
  }
  return problem;
}

// The most sources that two neighbouring results both read.
int32_t overlap(const Axis& axis, bool adjoint) {
  if (axis.dilation > 1) return 0;
  const int32_t stride = axis.pace(1);
  const int32_t most = axis.is_adaptive ? 1 : adjoint ? ceil_div(axis.taps - 1, stride) : axis.taps - stride;
  return clamp(most, 0, axis.sources(adjoint));
}

Walk plan(const PoolProblem& given, bool packed) {
  const PoolProblem problem = with_outer_axis(given);
  const auto& [outer, middle, inner] = problem.axes;
  const bool adjoint = is_adjoint(problem.task);
  Walk walk;
  walk.problem = problem;
  walk.source_row = int64_t{middle.sources(adjoint)} * inner.sources(adjoint) * problem.channels;
  walk.result_row = int64_t{middle.results(adjoint)} * inner.results(adjoint) * problem.channels;
  walk.inner_step = inner.step(adjoint) * problem.channels;
  walk.middle_step = int64_t{middle.step(adjoint)} * inner.sources(adjoint) * problem.channels;
  walk.row_taps = middle.taps * inner.taps;
  walk.per_row = ExactDivisor(walk.row_taps);
  walk.ring_rows = overlap(outer, adjoint);
  const int32_t rows = outer.results(adjoint);
  walk.lanes = LanePlan(problem.planes, outer.sources(adjoint) * walk.source_row, rows * walk.result_row,
                        problem.channels, packed);

  // Where neighbours read the same pixels, a block takes one cache line of many pixels, and finds them in its L1.
  const int64_t line = knob("LINE", 128) / size_of(problem.source_type) / (packed ? kLanes : 1);
  const bool is_grouped = overlap(inner, adjoint) >= knob("OVERLAP", 2) && walk.lanes.columns > 2 * line;
  walk.group_columns = Radix(is_grouped ? line : walk.lanes.columns);
  walk.groups = Radix(ceil_div(walk.lanes.columns, walk.group_columns.size()));
  walk.inner_results = Radix(inner.results(adjoint));
  walk.middle_results = Radix(middle.results(adjoint));
  const int64_t columns = walk.group_columns.size() * walk.groups.size() * inner.results(adjoint) *
                          middle.results(adjoint) * walk.lanes.layers();

  // Strips must fill the device. More of them even out its load, but each reads the ring's rows again.
  const int64_t resident = multiprocessors() * 1024;
  const int64_t cheap = outer.sources(adjoint) / greater(walk.ring_rows * knob("HALO", 16), 1);
  const int64_t strips = greater(ceil_div(resident, columns), lesser(cheap, ceil_div(knob("WAVES", 8) * resident, columns)));
  walk.strip_rows = ceil_div<int64_t>(rows, strips);
  walk.strips = Radix(ceil_div(rows, walk.strip_rows));
  walk.threads = columns * walk.strips.size();
  return walk;
}

template <Task kTask, class Pixel, class Code, bool kPacked>
void launch(const PoolProblem& problem, cudaStream_t stream) {
  Walk walk = plan(problem, kPacked);
  constexpr size_t kRingBytes = Walker<kTask, Pixel, Code, kPacked>::kRingBytes;
  if (walk.ring_rows * kRingBytes * kMinThreads > kMaxSharedBytes) walk.ring_rows = 0;
  int threads = kMaxThreads;
  while (walk.ring_rows * kRingBytes * threads > kMaxSharedBytes) threads /= 2;
  walk_kernel<kTask, Pixel, Code, kPacked>
      <<<ceil_div<int64_t>(walk.threads, threads), threads, walk.ring_rows * kRingBytes * threads, stream>>>(walk);
  check(cudaGetLastError());
}

}  // namespace

void walk(const PoolProblem& problem, cudaStream_t stream) {
  using enum Task;
  visit_task<kMax, kArgMax, kAverage, kSpread, kScatter>(problem.task, [&]<Task kTask>(Constant<kTask>) {
    visit_lanes<kTask>(problem, [&]<class Pixel, bool kPacked>(Pixel, Constant<kPacked>) {
      if constexpr (kTask == kScatter) {
        if (problem.wide_codes) return launch<kTask, Pixel, uint32_t, kPacked>(problem, stream);
      }
      launch<kTask, Pixel, uint8_t, kPacked>(problem, stream);
    });
  });
}

}  // namespace jaxops::cuda
