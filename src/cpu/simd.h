// Vectors as wide as the instruction set that the including file is built for.
#pragma once

#include <cstdint>
#include <utility>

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

template <class T>
inline void store(T* unaligned, Vector<T> vector) {
  __builtin_memcpy(unaligned, &vector, sizeof(vector));
}

// The greater of each pair of floats or doubles, or NaN if either is.
template <class V>
inline V maximum(V a, V b) {
  [[maybe_unused]] constexpr bool kFloat = sizeof(a[0]) == 4;
  // These instructions give b if either is NaN. GCC does not find them itself.
#if defined(__AVX512F__)
  const V larger = kFloat ? V(_mm512_maskz_max_ps(-1, __m512(a), __m512(b)))
                          : V(_mm512_maskz_max_pd(-1, __m512d(a), __m512d(b)));
#elif defined(__AVX2__)
  const V larger = kFloat ? V(_mm256_max_ps(__m256(a), __m256(b))) : V(_mm256_max_pd(__m256d(a), __m256d(b)));
#elif defined(__SSE2__)
  const V larger = kFloat ? V(_mm_max_ps(__m128(a), __m128(b))) : V(_mm_max_pd(__m128d(a), __m128d(b)));
#else
  const V larger = a > b ? a : b;
#endif
  const auto is_nan = a != a;  // All ones, which is a NaN too.
  return V(decltype(is_nan)(larger) | is_nan);
}

// Within each group of kGroup lanes, takes kRun lanes from a and b in turn, out of the group's first or second half.
template <int kGroup, int kRun, int kHalf, class V, int... kLane>
inline V zip(V a, V b, std::integer_sequence<int, kLane...>) {
  constexpr auto source = [](int lane) {
    int run = lane % kGroup / kRun;
    return run % 2 * int{sizeof...(kLane)} + lane / kGroup * kGroup + kHalf * kGroup / 2 + run / 2 * kRun + lane % kRun;
  };
#ifdef __clang__
  return __builtin_shufflevector(a, b, source(kLane)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){source(kLane)...});
#endif
}

// Transposes the square whose rows are kRun vectors apart, and whose cells are runs of lanes within a group.
template <class T, int kGroup, int kRun>
inline __attribute__((always_inline)) void transpose_runs(Vector<T>* rows) {
  constexpr int kSide = kGroup / kRun;
  constexpr std::make_integer_sequence<int, kLanes<T>> kAll;
  if constexpr (kSide > 1) {
    for (int round = 1; round < kSide; round *= 2) {
      Vector<T> zipped[kSide];
      for (int i = 0; i < kSide / 2; ++i) {
        zipped[2 * i] = zip<kGroup, kRun, 0>(rows[i * kRun], rows[(i + kSide / 2) * kRun], kAll);
        zipped[2 * i + 1] = zip<kGroup, kRun, 1>(rows[i * kRun], rows[(i + kSide / 2) * kRun], kAll);
      }
      for (int i = 0; i < kSide; ++i) rows[i * kRun] = zipped[i];
    }
  }
}

// Of kLanes vectors: first within 16-byte groups, where shuffles are cheapest, and then the groups.
template <class T>
inline __attribute__((always_inline)) void transpose(const Vector<T>* from, Vector<T>* to) {
  constexpr int kGroup = 16 / sizeof(T);
  Vector<T> rows[kLanes<T>];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T>; ++i) rows[i] = from[i];
#pragma GCC unroll 4
  for (int i = 0; i < kLanes<T>; i += kGroup) transpose_runs<T, kGroup, 1>(rows + i);
#pragma GCC unroll 4
  for (int i = 0; i < kGroup; ++i) transpose_runs<T, kLanes<T>, kGroup>(rows + i);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T>; ++i) to[i] = rows[i];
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
