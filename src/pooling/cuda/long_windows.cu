// Maxima and averages of long windows along one axis, as in global pooling. Several threads share each window.
#include <bit>

#include "pooling/cuda/kernels.h"
#include "pooling/cuda/lanes.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMinTaps = 16;
constexpr int kTapsInFlight = 4;

struct Plan {
  PoolProblem problem;
  LanePlan lanes;
  int column_bits, sharer_bits;  // The two lowest digits of a thread's number.
  Radix windows, groups;
};

template <Task kTask, class Real>
struct Partial {
  Quad<Real> values;
  Quad<uint32_t> codes;

  // With kInOrder, `other` comes later in the window.
  template <bool kInOrder>
  __device__ void add(const Partial& other) {
    for (int i = 0; i < kLanes; ++i) {
      if constexpr (kTask == Task::kAverage) {
        values[i] += other.values[i];
      } else if constexpr (kTask == Task::kMax) {
        raise(values[i], other.values[i]);
      } else if (!kInOrder && other.codes[i] < codes[i] ? !beats(values[i], other.values[i])
                                                        : beats(other.values[i], values[i])) {
        values[i] = other.values[i];
        codes[i] = other.codes[i];
      }
    }
  }
};

template <Task kTask, class Pixel, bool kPacked>
__global__ void __launch_bounds__(kThreads) long_windows_kernel(const __grid_constant__ Plan plan) {
  using Real = RealOf<Pixel>;
  const PoolProblem& problem = plan.problem;
  const Axis& axis = problem.axes[2];
  const int sharers = 1 << plan.sharer_bits, sharer = (threadIdx.x >> plan.column_bits) & (sharers - 1);
  int64_t layer = (int64_t{blockIdx.x} * kThreads + threadIdx.x) >> (plan.column_bits + plan.sharer_bits);
  const int32_t window = plan.windows.take(layer);
  const int64_t column = (plan.groups.take(layer) << plan.column_bits) + (threadIdx.x & ((1 << plan.column_bits) - 1));

  const Lanes<kPacked> lanes(plan.lanes, layer, column);
  const Span span = axis.span(window, false);
  const uint32_t first_code = axis.tap(window, span.first);
  const Real neutral = kNeutral<kTask, Real>;
  Partial<kTask, Real> total{{neutral, neutral, neutral, neutral}, {first_code, first_code, first_code, first_code}};

  const int64_t step = axis.dilation * problem.channels;
  const Pixel* at = static_cast<const Pixel*>(problem.source) + lanes.source_start + span.first * problem.channels;
  at += sharer * step;
  [[maybe_unused]] double sums[kLanes] = {};  // So that a long average stays accurate.
  JAXOPS_ROLLED
  for (int32_t first = sharer; lanes.exist && first < span.count; first += kTapsInFlight * sharers) {
    // Past the last tap it reads that one again, so that no load waits on a branch.
    Quad<Pixel> pixels[kTapsInFlight];
    for (int i = 0; i < kTapsInFlight; ++i) {
      pixels[i] = lanes.load(at);
      if (first + (i + 1) * sharers < span.count) at += step << plan.sharer_bits;
    }
    for (int i = 0; i < kTapsInFlight; ++i) {
      const uint32_t code = first_code + first + i * sharers;
      if (is_maximum(kTask) || first + i * sharers < span.count) {
        total.template add<true>({to_reals<Real>(pixels[i]), {code, code, code, code}});
      }
    }
    for (int i = 0; kTask == Task::kAverage && i < kLanes; ++i) {
      sums[i] += total.values[i];
      total.values[i] = 0;
    }
  }
  for (int i = 0; kTask == Task::kAverage && i < kLanes; ++i) total.values[i] = sums[i];

  __shared__ Quad<Real> values[kThreads];
  __shared__ Quad<uint32_t> codes[kTask == Task::kArgMax ? kThreads : 1];
  for (int half = sharers / 2; half; half /= 2) {
    if (sharer >= half && sharer < 2 * half) {
      values[threadIdx.x] = total.values;
      if constexpr (kTask == Task::kArgMax) codes[threadIdx.x] = total.codes;
    }
    __syncthreads();
    const int other = threadIdx.x + (half << plan.column_bits);
    if (sharer < half) total.template add<false>({values[other], kTask == Task::kArgMax ? codes[other] : total.codes});
  }
  if (!lanes.exist || sharer) return;

  const int64_t offset = lanes.result_start + window * problem.channels;
  const Real scale = kTask == Task::kAverage ? axis.share<Real>(window) : 1;
  Quad<uint8_t> bytes;
  for (int i = 0; i < kLanes; ++i) {
    if (is_maximum(kTask) && problem.relu && !rectify(total.values[i])) total.codes[i] = kNoCode<uint32_t>;
    total.values[i] *= scale;
    bytes[i] = total.codes[i];
  }
  lanes.template store_result<kTask, Pixel>(problem, offset, total.values);
  if constexpr (kTask == Task::kArgMax) {
    problem.wide_codes ? lanes.store(static_cast<uint32_t*>(problem.codes) + offset, total.codes)
                       : lanes.store(static_cast<uint8_t*>(problem.codes) + offset, bytes);
  }
}

template <Task kTask, class Pixel, bool kPacked>
void launch(const PoolProblem& problem, cudaStream_t stream) {
  const Axis& axis = problem.axes[2];
  const LanePlan lanes(problem.planes, problem.channels, axis.cells * problem.channels, axis.windows * problem.channels,
                       kPacked);
  const int64_t line = lesser<int64_t>(32, 128 / sizeof(Pixel) / lanes.channels_at_once);
  const int columns = std::bit_ceil<uint32_t>(lesser(lanes.columns(), line));
  const int64_t groups = ceil_div<int64_t>(lanes.columns(), columns);
  const int64_t teams = groups * axis.windows * lanes.layers();

  // Threads share a window until they fill the device, and until a warp reads neighbouring values.
  const int64_t resident = multiprocessors() * 2048;
  int sharers = 1;
  for (; 2 * sharers * columns <= kThreads && 2 * sharers * kTapsInFlight <= axis.taps; sharers *= 2) {
    const bool is_scattered = sharers * columns < line && sharers < axis.pace(1);
    if (!is_scattered && teams * sharers * columns >= resident) break;
  }
  const Plan plan{problem,
                  lanes,
                  std::countr_zero<uint32_t>(columns),
                  std::countr_zero<uint32_t>(sharers),
                  Radix(axis.windows),
                  Radix(groups)};
  const int64_t blocks = ceil_div<int64_t>(teams * sharers * columns, kThreads);
  long_windows_kernel<kTask, Pixel, kPacked><<<blocks, kThreads, 0, stream>>>(plan);
  check(cudaGetLastError());
}

}  // namespace

bool has_long_windows(const PoolProblem& problem) {
  return !is_adjoint(problem.task) && problem.rank == 1 && (problem.axes[2].taps >= kMinTaps || problem.wide_codes);
}

void pool_long_windows(const PoolProblem& problem, cudaStream_t stream) {
  visit_constant<Task::kMax, Task::kArgMax, Task::kAverage>(problem.task, [&]<Task kTask>(Constant<kTask>) {
    visit_lanes<kTask>(problem, [&]<class Pixel, bool kPacked>(Pixel, Constant<kPacked>) {
      launch<kTask, Pixel, kPacked>(problem, stream);
    });
  });
}

}  // namespace jaxops::cuda
