// A thread pools four series at once, which share all its index arithmetic and give it four loads in flight.
#pragma once

#include "cuda/access.cuh"
#include "pooling/problems.h"

namespace jaxops::cuda {

inline constexpr int kLanes = 4;

template <class T>
using Quad = Pack<T, kLanes>;

// How a problem's series are dealt into fours: as neighbouring channels, or as one channel of neighbouring planes.
// Packed, they are channels that move in one instruction.
struct LanePlan {
  int64_t planes, channels;
  int64_t source_plane, result_plane;  // In values.
  int planes_at_once, channels_at_once;

  LanePlan() = default;
  LanePlan(int64_t planes, int64_t channels, int64_t source_plane, int64_t result_plane, bool packed)
      : planes(planes), channels(channels), source_plane(source_plane), result_plane(result_plane) {
    // Planes keep a warp's loads together, if there are enough and their offsets fit in 32 bits.
    const bool by_plane = !packed && planes >= lesser<int64_t>(channels, kLanes) &&
                          greater(source_plane, result_plane) <= UINT32_MAX / kLanes;
    planes_at_once = by_plane ? kLanes : 1;
    channels_at_once = by_plane ? 1 : kLanes;
  }

  int64_t layers() const { return ceil_div<int64_t>(planes, planes_at_once); }
  int64_t columns() const { return ceil_div<int64_t>(channels, channels_at_once); }
};

// Has the L2 cache fetch 256 bytes at once, because a warp reads a short piece of each of many planes.
template <class T>
__device__ T load_with_neighbours(const T* at) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 4) {
    uint32_t bits;
    asm("ld.global.nc.L2::256B.b32 %0, [%1];" : "=r"(bits) : "l"(at));
    return bit_cast<T>(bits);
  } else if constexpr (sizeof(T) == 2) {
    uint16_t bits;
    asm("ld.global.nc.L2::256B.b16 %0, [%1];" : "=h"(bits) : "l"(at));
    return bit_cast<T>(bits);
  }
#endif
  return Pack<T, 1>::load(at)[0];
}

template <bool kPacked>
class Lanes {
 public:
  __device__ Lanes(const LanePlan& plan, int64_t layer, int64_t column) {
    const bool by_plane = !kPacked && plan.planes_at_once > 1;
    const int64_t plane = by_plane ? layer * kLanes : layer, channel = by_plane ? column : column * kLanes;
    exist = plane < plan.planes && channel < plan.channels;
    source_start = plane * plan.source_plane + channel;
    result_start = plane * plan.result_plane + channel;
    count_ = lesser<int64_t>(by_plane ? plan.planes - plane : plan.channels - channel, kLanes);
    result_step_ = by_plane ? plan.result_plane : 1;
    // A lane past the last series reads that one again.
    for (int i = 0; i < kLanes; ++i)
      offsets_[i] = lesser(i, count_ - 1) * static_cast<uint32_t>(by_plane ? plan.source_plane : 1);
  }

  template <class T>
  __device__ Quad<T> load(const T* at) const {
    Quad<T> values;
    if constexpr (kPacked) {
      values = Quad<T>::load(at);
    } else {
      for (int i = 0; i < kLanes; ++i) values[i] = load_with_neighbours(at + (i ? offsets_[i] : 0));
    }
    return values;
  }

  template <class T>
  __device__ void store(T* at, Quad<T> values) const {
    if constexpr (kPacked) {
      values.store(at);
    } else {
      for (int i = 0; i < kLanes; ++i) {
        if (i == 0 || i < count_) at[i * result_step_] = values[i];
      }
    }
  }

  // Stores the values of a task whose source has that Pixel.
  template <Task kTask, class Pixel>
  __device__ void store_result(const PoolProblem& problem, int64_t offset, Quad<RealOf<Pixel>> values) const {
    auto store_as = [&]<class Stored>(Stored) {
      store(static_cast<Stored*>(problem.result) + offset, from_reals<Stored>(values));
    };
    if constexpr (is_maximum(kTask) || kTask == Task::kScatter || std::is_same_v<Pixel, double>) {
      store_as(Pixel{});
    } else {
      visit_float<float>(problem.result_type, store_as);
    }
  }

  bool exist;
  int64_t source_start, result_start;

 private:
  uint32_t offsets_[kLanes], result_step_;
  int count_;
};

// Makes `best` the greater of the two, or NaN if either is. Returns whether `later` won, where -0 may lose to 0.
template <class Real>
__device__ bool raise(Real& best, Real later) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<Real, float>) {
    const int32_t before = __float_as_int(best);
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(best) : "f"(later));  // Its NaN always has the same bits.
    return __float_as_int(best) != before;
  }
#endif
  const bool wins = beats(later, best);
  best = wins ? later : best;
  return wins;
}

// So that `raise` sees zeros as ties. The addition costs less than the comparison that it saves.
template <class Real>
__device__ Quad<Real> without_negative_zeros(Quad<Real> values) {
  for (int i = 0; i < kLanes; ++i) values[i] += 0;
  return values;
}

// Applies a ReLU, and returns whether a gradient passes it.
template <class Real>
__device__ bool rectify(Real& value) {
  raise<Real>(value, 0);
  return value > 0;
}

// Calls launch(pixel, packed) with the source's type, and whether its lanes are packed as a constant.
template <Task kTask, class Launch>
void visit_lanes(const PoolProblem& problem, Launch launch) {
  const uintptr_t addresses = reinterpret_cast<uintptr_t>(problem.source) |
                              reinterpret_cast<uintptr_t>(problem.result) | reinterpret_cast<uintptr_t>(problem.codes);
  visit_pooled<kTask>(problem.source_type, [&]<class Pixel>(Pixel pixel) {
    if constexpr (!std::is_same_v<Pixel, double>) {
      if (problem.channels % kLanes == 0 && addresses % 16 == 0) return launch(pixel, std::true_type{});
    }
    launch(pixel, std::false_type{});
  });
}

}  // namespace jaxops::cuda
