// Plans and launches the walk, which serves every task.
#include "pooling/cuda/kernels.h"
#include "pooling/cuda/walker.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kMaxThreads = 128, kMinThreads = 32;
constexpr int kMaxStripRows = 64;
constexpr int kGroupBytes = 512;
constexpr size_t kMaxRingBytes = 44 * 1024;

// As many blocks as fit a multiprocessor without spilling registers.
template <class Pixel, Shape kShape>
constexpr int kMinBlocks = sizeof(Pixel) == 8 ? 4 : 6 + 2 * (kShape == Shape::kNarrow);

template <Task kTask, class Pixel, class Code, bool kPacked, Shape kShape>
__global__ void __launch_bounds__(kMaxThreads, kMinBlocks<Pixel, kShape>)
    walk_kernel(const __grid_constant__ Walk walk) {
  using Real = RealOf<Pixel>;
  extern __shared__ __align__(16) char ring[];
  __shared__ RowPlan<Real> plans[kMaxStripRows];

  int64_t index = blockIdx.x;
  const int32_t first = walk.strips.take(index) * walk.strip_rows;
  const Range rows{first, lesser(first + walk.strip_rows, walk.problem.axes[0].results(is_adjoint(kTask)))};
  JAXOPS_ROLLED
  for (int32_t i = threadIdx.x; i < rows.size(); i += blockDim.x) {
    plans[i] = plan_row<kTask, Real>(walk, rows, first + i);
  }

  index = index * blockDim.x + threadIdx.x;
  int64_t column = walk.group_columns.take(index);
  const int32_t x = walk.inner_results.take(index);
  const int32_t y = kShape == Shape::kAny && walk.problem.rank == 3 ? walk.middle_results.take(index) : 0;
  if (kShape != Shape::kNarrow) column += walk.groups.take(index) * walk.group_columns.size();
  const Lanes<kPacked> lanes(walk.lanes, index, column);
  const Walker<kTask, Pixel, Code, kPacked, kShape> walker(walk, lanes, y, x);
  __syncthreads();
  if (lanes.exist) walker.run(plans, rows, ring);
}

// Puts the axis to walk first. With one axis, a thread walks a few planes instead, to spread the cost of its start.
PoolProblem with_outer_axis(PoolProblem problem) {
  if (problem.rank == 2) std::swap(problem.axes[0], problem.axes[1]);
  if (problem.rank == 1) {
    if (problem.planes < 8 * kLanes) problem = problem.regrouped(clamp(problem.axes[2].windows / 32, 1, 1024));
    int32_t rows = 8;
    const bool is_packed = problem.channels % kLanes == 0;
    while (rows > 1 && (problem.planes % rows || (!is_packed && problem.planes / rows < kLanes))) --rows;
    problem.axes[0] = Axis::end_to_end(rows, 1);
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

// Short strips even out the device's load and read memory nearly in order, but each has a start, and reads the ring's
// rows again. The figures were tuned on an H100.
int32_t strip_rows(const Walk& walk, int64_t columns, bool is_narrow) {
  const bool adjoint = is_adjoint(walk.problem.task);
  const Axis& axis = walk.problem.axes[0];
  const int64_t rows = axis.results(adjoint), sources = axis.sources(adjoint);
  // A narrow kernel starts cheaply, and its strips are so brief that the rows read again are still in the L2 cache.
  const int64_t bytes = lesser(size_of(walk.problem.source_type), 4);
  const int64_t for_start = is_narrow ? (adjoint ? 32 : 16) / bytes : 16;
  const int64_t for_ring = walk.ring_rows * (is_narrow ? 2 : 8);
  const int64_t affordable = lesser(greater(rows, sources) / for_start, sources / greater<int64_t>(for_ring, 1));
  const int64_t filling = ceil_div<int64_t>(multiprocessors() * 1024, columns);
  return ceil_div(rows, std::max({affordable, filling, ceil_div<int64_t>(rows, kMaxStripRows)}));
}

struct Launch {
  Walk walk;
  int64_t blocks;
  int threads = kMaxThreads;
  size_t shared_bytes;
  Shape shape;
};

// Rare types go without the quicker kernels, to keep the build short.
constexpr bool is_built(Shape shape, Task task, size_t pixel_bytes, size_t code_bytes, bool packed) {
  const bool is_common = code_bytes == 1 && (pixel_bytes == 2 || pixel_bytes == 4);
  if (shape == Shape::kNarrow) return is_common || (pixel_bytes == 1 && task == Task::kMax);
  return shape == Shape::kAny || (is_common && packed);
}

Launch plan(const PoolProblem& given, bool packed) {
  const size_t pixel_bytes = size_of(given.source_type), real_bytes = greater<size_t>(pixel_bytes, 4);
  const PoolProblem problem = with_outer_axis(given);
  const auto& [outer, middle, inner] = problem.axes;
  const bool adjoint = is_adjoint(problem.task);
  const int32_t rows = outer.results(adjoint);
  Launch launch;
  Walk& walk = launch.walk;
  walk.problem = problem;
  walk.source_row = int64_t{middle.sources(adjoint)} * inner.sources(adjoint) * problem.channels;
  walk.result_row = int64_t{middle.results(adjoint)} * inner.results(adjoint) * problem.channels;
  walk.outer_step = outer.step(adjoint) * walk.source_row;
  walk.middle_step = int64_t{middle.step(adjoint)} * inner.sources(adjoint) * problem.channels;
  walk.inner_step = inner.step(adjoint) * problem.channels;
  walk.lanes = LanePlan(problem.planes, problem.channels, outer.sources(adjoint) * walk.source_row,
                        rows * walk.result_row, packed);
  // Where many neighbours read the same pixels, a block takes a few channels of many pixels, and finds them in its L1.
  const int64_t group = kGroupBytes / size_of(problem.source_type) / walk.lanes.channels_at_once;
  const bool is_grouped = overlap(inner, adjoint) >= 4 && walk.lanes.columns() >= 2 * group;
  walk.groups = Radix(is_grouped ? ceil_div(walk.lanes.columns(), group) : 1);
  walk.group_columns = Radix(ceil_div(walk.lanes.columns(), walk.groups.size()));
  walk.inner_results = Radix(inner.results(adjoint));
  walk.middle_results = Radix(middle.results(adjoint));
  // With a stride of 1, most of a thread's loads are its neighbours' too, and too few bytes would be in flight.
  walk.prefetch = inner.pace(1) == 1;

  // A tall ring takes a smaller block, and one too tall for that is left out.
  const size_t entry_bytes = kLanes * (real_bytes + has_codes(problem.task));
  walk.ring_rows = overlap(outer, adjoint);
  if (walk.ring_rows * entry_bytes * kMinThreads > kMaxRingBytes) walk.ring_rows = 0;
  while (walk.ring_rows * entry_bytes * launch.threads > kMaxRingBytes) launch.threads /= 2;
  walk.ring_pitch = launch.threads * kLanes * real_bytes;
  walk.ring_bytes = walk.ring_rows * walk.ring_pitch;
  launch.shared_bytes = walk.ring_rows * entry_bytes * launch.threads;

  const int64_t columns = walk.groups.size() * walk.group_columns.size() * inner.results(adjoint) *
                          middle.results(adjoint) * walk.lanes.layers();
  auto has = [&](Shape shape) {
    return problem.rank < 3 && is_built(shape, problem.task, pixel_bytes, problem.wide_codes ? 4 : 1, packed);
  };
  launch.shape = has(Shape::kFlat) ? Shape::kFlat : Shape::kAny;
  if (has(Shape::kNarrow) && inner.most_sources(adjoint) <= batch_taps(problem.task) && !is_grouped)
    launch.shape = Shape::kNarrow;
  walk.pairs_rows = launch.shape == Shape::kFlat && !outer.is_adaptive && walk.ring_rows >= greater(outer.pace(1), 4);
  walk.strip_rows = strip_rows(walk, columns, launch.shape == Shape::kNarrow);
  walk.strips = Radix(ceil_div(rows, walk.strip_rows));
  launch.blocks = ceil_div<int64_t>(columns, launch.threads) * walk.strips.size();
  return launch;
}

template <Task kTask, class Pixel, class Code, bool kPacked>
void launch(const PoolProblem& problem, cudaStream_t stream) {
  const Launch planned = plan(problem, kPacked);
  visit_constant<Shape::kAny, Shape::kFlat, Shape::kNarrow>(planned.shape, [&]<Shape kShape>(Constant<kShape>) {
    if constexpr (is_built(kShape, kTask, sizeof(Pixel), sizeof(Code), kPacked)) {
      walk_kernel<kTask, Pixel, Code, kPacked, kShape>
          <<<planned.blocks, planned.threads, planned.shared_bytes, stream>>>(planned.walk);
    }
  });
  check(cudaGetLastError());
}

}  // namespace

void walk(const PoolProblem& problem, cudaStream_t stream) {
  using enum Task;
  visit_constant<kMax, kArgMax, kAverage, kSpread, kScatter>(problem.task, [&]<Task kTask>(Constant<kTask>) {
    visit_lanes<kTask>(problem, [&]<class Pixel, bool kPacked>(Pixel, Constant<kPacked>) {
      if constexpr (kTask == kScatter) {
        if (problem.wide_codes) return launch<kTask, Pixel, uint32_t, kPacked>(problem, stream);
      }
      launch<kTask, Pixel, uint8_t, kPacked>(problem, stream);
    });
  });
}

}  // namespace jaxops::cuda
