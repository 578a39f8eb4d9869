// Wide memory accesses and cheap index arithmetic.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <tuple>

#include "common/pixels.h"
#include "common/portable.h"

namespace jaxops::cuda {

inline constexpr int kWarpSize = 32;

// Neighbouring values that move in one instruction.
template <class T, int kCount>
struct alignas(std::min<size_t>(16, sizeof(T) * kCount)) Pack {
  T values[kCount];

  __device__ T& operator[](int i) { return values[i]; }
  __device__ const T& operator[](int i) const { return values[i]; }

  static JAXOPS_SHARED bool fits(const T* at) { return reinterpret_cast<uintptr_t>(at) % alignof(Pack) == 0; }

  // These two are for global memory. They move whole words, which the compiler would otherwise split. Stores are marked
  // as streaming, so that results do not push what is still to be read out of the cache.
  static __device__ Pack load(const T* at) {
    Words raw;
    for (int i = 0; i < kWords; ++i) raw.words[i] = __ldg(reinterpret_cast<const Word*>(at) + i);
    return bit_cast<Pack>(raw);
  }

  __device__ void store(T* at) const {
    for (int i = 0; i < kWords; ++i) __stcs(reinterpret_cast<Word*>(at) + i, bit_cast<Words>(*this).words[i]);
  }

 private:
  static constexpr int kWordBytes = std::min<size_t>(16, sizeof(values)), kWords = sizeof(values) / kWordBytes;
  using Word = std::tuple_element_t<std::countr_zero<unsigned>(kWordBytes),
                                    std::tuple<uint8_t, uint16_t, uint32_t, uint2, uint4>>;

  struct Words {
    Word words[kWords];
  };
};

template <class Real, class Pixel, int kWidth>
__device__ Pack<Real, kWidth> to_reals(Pack<Pixel, kWidth> pixels) {
  Pack<Real, kWidth> reals;
  for (int i = 0; i < kWidth; ++i) reals[i] = to_real<Real>(pixels[i]);
  return reals;
}

template <class Pixel, class Real, int kWidth>
__device__ Pack<Pixel, kWidth> from_reals(Pack<Real, kWidth> reals) {
  Pack<Pixel, kWidth> pixels;
  for (int i = 0; i < kWidth; ++i) pixels[i] = from_real<Pixel>(reals[i]);
  return pixels;
}

// Moves a pointer by count * bytes, in one instruction.
template <class T>
__device__ T* offset_by(T* pointer, uint32_t count, uint32_t bytes) {
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(pointer) : "r"(count), "r"(bytes));
  return pointer;
}

// Divides by multiplying. The product of the dividend and the divisor must be below 2^30.
struct SmallDivisor {
  int32_t value;
  uint32_t inverse;

  SmallDivisor() = default;
  JAXOPS_SHARED explicit SmallDivisor(int32_t value) : value(value), inverse((1u << 31) / value) {}

  struct Result {
    int32_t quotient, remainder;
  };

  __device__ Result divide(int32_t dividend) const {
    int32_t quotient = __umulhi(2 * dividend + 1, inverse);
    return {quotient, dividend - quotient * value};
  }
};

// A grid with a row of blocks for each batch item. Its last few rows may lie past the batch.
inline dim3 batch_grid(int64_t blocks_per_item, int64_t items) {
  constexpr int64_t kMaxRows = 65535;
  int64_t layers = ceil_div(items, kMaxRows);
  return dim3(blocks_per_item, ceil_div(items, layers), layers);
}

__device__ inline int64_t batch_item() { return blockIdx.y + int64_t{blockIdx.z} * gridDim.y; }

}  // namespace jaxops::cuda
