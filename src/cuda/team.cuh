// A team is a row of the grid: the blocks that work on one batch item. Teams never wait for each other.
#pragma once

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cstdint>
#include <cuda/atomic>

#include "common/batched.h"
#include "common/portable.h"
#include "cuda/access.cuh"
#include "cuda/runtime.h"

namespace jaxops::cuda {

namespace cg = cooperative_groups;

inline constexpr uint32_t kAllLanes = ~0u;

__device__ inline int lane() { return threadIdx.x % kWarpSize; }
__device__ inline int warp() { return threadIdx.x / kWarpSize; }
__device__ inline int block_warps() { return blockDim.x / kWarpSize; }
__device__ inline int block_bits() { return 31 - __clz(blockDim.x); }  // Blocks have a power of two of threads.
__device__ inline uint32_t lanes_before() { return (1u << lane()) - 1; }
__device__ inline auto this_warp() { return cg::tiled_partition<kWarpSize>(cg::this_thread_block()); }

template <class T>
__device__ T shuffle(T value, int source_lane) {
  struct Wrapped {  // Cooperative groups shuffle any struct, but not a 128-bit integer.
    T value;
  };
  return this_warp().shfl(Wrapped{value}, source_lane).value;
}

template <class T>
__device__ T warp_sum(T value) {
  return cg::reduce(this_warp(), value, cg::plus<T>());
}

__device__ inline uint32_t warp_or(uint32_t bits) { return cg::reduce(this_warp(), bits, cg::bit_or<uint32_t>()); }

// Claims `count` slots for each lane with one atomic for the warp, and returns the lane's first.
__device__ inline uint32_t warp_claim(uint32_t* cursor, uint32_t count) {
  uint32_t end = cg::inclusive_scan(this_warp(), count), base = 0;
  if (lane() == kWarpSize - 1 && end) base = atomicAdd(cursor, end);
  return __shfl_sync(kAllLanes, base, kWarpSize - 1) + end - count;
}

// How many of 32 ascending values are less than `bound`.
template <class T>
__device__ int count_less(const T (&sorted)[kWarpSize], T bound) {
  const T* at = sorted;
  for (int step = kWarpSize / 2; step; step /= 2) at += at[step - 1] < bound ? step : 0;
  return at - sorted + (*at < bound);
}

// For a value that blocks exchange between barriers.
template <class T>
__device__ auto across_blocks(T& value) {
  return ::cuda::atomic_ref<T, ::cuda::thread_scope_device>(value);
}

// An array that each team has its own copy of. As a kernel parameter it takes up no registers.
template <class T>
struct TeamArray {
  char* first = nullptr;  // The copy of batch item 0.
  int64_t stride = 0;     // In bytes.

  __device__ T* get() const {
    T* own = reinterpret_cast<T*>(first + batch_item() * stride);
    __builtin_assume(__isGlobal(own));
    return own;
  }
  __device__ T& operator[](int64_t i) const { return get()[i]; }
};

// Divides each item's scratch memory among arrays.
class Carving {
 public:
  explicit Carving(Scratch scratch) : scratch_(scratch) {}

  template <class T>
  void place(TeamArray<T>& array, int64_t count) {
    array = {scratch_.data + used_, scratch_.bytes};
    used_ += round_up<int64_t>(count * sizeof(T), 16);
    if (used_ > scratch_.bytes) throw std::invalid_argument("the call has too little scratch memory");
  }

 private:
  Scratch scratch_;
  int64_t used_ = 0;
};

// Teams of more than one block need a cooperative launch, which keeps all blocks resident.
class Team {
 public:
  // Also a barrier, whose wait hides the block's `set_up`.
  template <class SetUp>
  __device__ Team(const TeamArray<uint32_t>& arrivals, SetUp set_up) : arrivals_(arrivals) {
    if (size() == 1) {
      set_up();
      __syncthreads();
      return;
    }
    if (thread() == 0) arrivals[0] = 0;
    auto token = cg::this_grid().barrier_arrive();
    set_up();
    cg::this_grid().barrier_wait(std::move(token));
  }

  static __device__ int size() { return gridDim.x; }
  static __device__ int block() { return blockIdx.x; }
  static __device__ int threads() { return gridDim.x * blockDim.x; }
  static __device__ int warps() { return gridDim.x * block_warps(); }
  // Consecutive warps belong to different blocks, so that even a short loop spreads over the whole team.
  static __device__ int thread() { return (warp() * gridDim.x + blockIdx.x) * kWarpSize + lane(); }

  // Loops that the team's threads share.
  template <class Index, class Body>
  static __device__ void for_each(Index count, Body body) {
    JAXOPS_ROLLED
    for (Index i = thread(); i < count; i += threads()) body(i);
  }

  template <class Body>
  static __device__ void for_each_cell(int64_t rows, int64_t columns, Body body) {
    for_each(rows * columns, [&](int64_t i) { body(i / columns, i % columns); });
  }

  template <class T, class Index>
  static __device__ void fill(T* data, Index count, T value) {
    for_each(count, [&](Index i) { data[i] = value; });
  }

  __device__ void sync() {
    __syncthreads();
    if (size() == 1) return;
    expected_ += size();
    if (threadIdx.x == 0) {
      auto arrivals = across_blocks(arrivals_[0]);
      arrivals.fetch_add(1, ::cuda::memory_order_release);
      while (static_cast<int32_t>(arrivals.load(::cuda::memory_order_relaxed) - expected_) < 0);
      arrivals.load(::cuda::memory_order_acquire);
    }
    __syncthreads();
  }

 private:
  const TeamArray<uint32_t>& arrivals_;
  uint32_t expected_ = 0;
};

template <class Kernel, class... Arguments>
void launch_teams(Kernel kernel, int64_t blocks, int64_t items, int threads, size_t shared_bytes, cudaStream_t stream,
                  const Arguments&... arguments) {
  cudaLaunchAttribute cooperative{cudaLaunchAttributeCooperative};
  cooperative.val.cooperative = blocks > 1;
  cudaLaunchConfig_t config{batch_grid(blocks, items), dim3(threads), shared_bytes, stream, &cooperative, 1};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace jaxops::cuda
