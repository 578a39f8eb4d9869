// Vectors as wide as the instruction set that the including file is built for.
#pragma once

#include <cstdint>

#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace jaxops::cpu::JAXOPS_ISA {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kVectorBytes)));
};

template <class T>
using Vector = typename VectorOf<T>::Type;

template <class T>
inline Vector<T> splat(T value) {
  return value - Vector<T>{};
}

template <class T>
inline Vector<T> load(const T* unaligned) {
  Vector<T> vector;
  __builtin_memcpy(&vector, unaligned, sizeof(vector));
  return vector;
}

// Bit i is set where a[i] > b[i], for vectors of float or double.
template <class V>
inline uint32_t greater_lanes(V a, V b) {
  [[maybe_unused]] constexpr bool kFloat = sizeof(a[0]) == 4;
#if defined(__AVX512F__)
  return kFloat ? _mm512_cmp_ps_mask(__m512(a), __m512(b), _CMP_GT_OQ)
                : _mm512_cmp_pd_mask(__m512d(a), __m512d(b), _CMP_GT_OQ);
#elif defined(__AVX2__)
  return kFloat ? _mm256_movemask_ps(__m256(a > b)) : _mm256_movemask_pd(__m256d(a > b));
#elif defined(__SSE2__)
  return kFloat ? _mm_movemask_ps(__m128(a > b)) : _mm_movemask_pd(__m128d(a > b));
#else
  uint32_t lanes = 0;
  for (unsigned i = 0; i < sizeof(a) / sizeof(a[0]); ++i) lanes |= uint32_t{a[i] > b[i]} << i;
  return lanes;
#endif
}

}  // namespace jaxops::cpu::JAXOPS_ISA
