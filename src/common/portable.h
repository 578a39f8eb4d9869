// The little that code shared by CPU and CUDA kernels needs.
#pragma once

#ifdef __CUDACC__
#define JAXOPS_SHARED __host__ __device__ __forceinline__
#else
#define JAXOPS_SHARED inline __attribute__((always_inline))
#endif

// For a short loop in a short kernel, where fetching more instructions costs more than unrolling saves.
#ifdef __CUDA_ARCH__
#define JAXOPS_ROLLED _Pragma("unroll 1")
#else
#define JAXOPS_ROLLED
#endif

namespace jaxops {

// Unlike std::min and std::max, these take SIMD vectors too. Both return b if a is NaN.
template <class T>
JAXOPS_SHARED constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
JAXOPS_SHARED T greater(T a, T b) {
  return a > b ? a : b;
}

template <class T>
JAXOPS_SHARED T clamp(T x, T low, T high) {
  return lesser(greater(x, low), high);
}

template <class T>
JAXOPS_SHARED T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
JAXOPS_SHARED T round_up(T a, T multiple) {
  return ceil_div(a, multiple) * multiple;
}

template <class To, class From>
JAXOPS_SHARED To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace jaxops
