// Vectors as wide as the instruction set that the including file is built for.
#pragma once

#include <cstdint>
#include <type_traits>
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

template <class T, int kBytes = kVectorBytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kBytes)));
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

// Stores past the cache where it can, which spares reading what the values replace. The thread must call
// `finish_streaming` before another reads them.
template <class T, int kCount>
inline void stream(T* aligned, const T (&values)[kCount]) {
  [[maybe_unused]] const void* from = values;
  [[maybe_unused]] void* to = aligned;
#ifdef __AVX512F__
  if constexpr (sizeof(values) == 64) return _mm512_stream_si512(static_cast<__m512i*>(to), _mm512_loadu_si512(from));
#endif
#ifdef __AVX2__
  if constexpr (sizeof(values) == 32) {
    return _mm256_stream_si256(static_cast<__m256i*>(to), _mm256_loadu_si256(static_cast<const __m256i*>(from)));
  }
#endif
  __builtin_memcpy(aligned, values, sizeof(values));
}

inline void finish_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

template <class V, class Tags>
inline V add_where_equal(V total, V value, Tags a, Tags b) {
  if constexpr (kVectorBytes == 64) return a == b ? total + value : total;  // One masked addition.
  return total + V(Tags(value) & Tags(a == b));
}

// Covers [0, count) with calls of vector(first), of which the last may overlap, or if it is too short, of scalar(i).
template <int kStep, class Wide, class Narrow>
[[gnu::always_inline]] inline void for_each_vector(int64_t count, Wide vector, Narrow scalar) {
  if (count >= kStep) {
#pragma GCC unroll 1
    for (int64_t i = 0; i + kStep < count; i += kStep) vector(i);
    vector(count - kStep);
  } else {
    for (int64_t i = 0; i < count; ++i) {
      asm("" : "+r"(i));  // Keeps the compiler from vectorizing so short a loop, or calling memcpy for it.
      scalar(i);
    }
  }
}

// Negates the lanes of x where `sign` is negative. Where it is 0, x must be.
inline Vector<int16_t> with_sign_of(Vector<int16_t> x, Vector<int16_t> sign) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return Vector<int16_t>(_mm256_sign_epi16(__m256i(x), __m256i(sign)));
#else
  return sign < 0 ? -x : x;
#endif
}

// The greater of each pair of lanes. For floats or doubles it is b if either is NaN, and GCC does not find that itself.
template <class V>
inline V greater_or_second(V a, V b) {
  [[maybe_unused]] constexpr bool kFloat = sizeof(a[0]) == 4, kDouble = sizeof(a[0]) == 8;
#if defined(__AVX512F__)
  if constexpr (kFloat) return _mm512_maskz_max_ps(-1, a, b);
  if constexpr (kDouble) return _mm512_maskz_max_pd(-1, a, b);
#elif defined(__AVX2__)
  if constexpr (kFloat) return _mm256_max_ps(a, b);
  if constexpr (kDouble) return _mm256_max_pd(a, b);
#elif defined(__SSE2__)
  if constexpr (kFloat) return _mm_max_ps(a, b);
  if constexpr (kDouble) return _mm_max_pd(a, b);
#endif
  return a > b ? a : b;
}

// All ones, which is a NaN too, where either is NaN.
template <class V>
inline auto unordered(V a, V b) -> decltype(a < b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof(a[0]) == 4) return decltype(a < b)(_mm256_cmp_ps(a, b, _CMP_UNORD_Q));
#endif
  return (a != a) | (b != b);
}

// The greatest of each lane's values, or NaN if any is. Three cost less than two calls.
template <class V>
inline V maximum(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (sizeof(a[0]) == 4) return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
#endif
  return V(decltype(a < b)(greater_or_second(a, b)) | (a != a));
}

template <class V>
inline V maximum(V a, V b, V c) {
  return V(decltype(a < b)(greater_or_second(greater_or_second(a, b), c)) | unordered(a, b));
}

// Takes the lanes where `value` is NaN or at least `best`, with their `tag`.
template <class V, class Tags>
inline void keep_greater(V value, Tags tag, V& best, Tags& best_tag) {
#if defined(__AVX512F__)
  if constexpr (sizeof(value[0]) == 4) {  // One comparison masks the other, which GCC does not find.
    const __mmask16 is_number = _mm512_cmp_ps_mask(value, value, _CMP_ORD_Q);
    const __mmask16 loses = _mm512_mask_cmp_ps_mask(is_number, value, best, _CMP_NGE_UQ);
    best = _mm512_mask_blend_ps(loses, value, best);
    best_tag = Tags(_mm512_mask_blend_epi32(loses, __m512i(tag), __m512i(best_tag)));
    return;
  }
#elif defined(__AVX2__)
  if constexpr (sizeof(value[0]) == 4) {  // With anything else, GCC adds steps to the chain.
    const __m256 wins = _mm256_or_ps(_mm256_cmp_ps(value, best, _CMP_GE_OQ), _mm256_cmp_ps(value, value, _CMP_UNORD_Q));
    asm("vblendvps %2, %1, %0, %0" : "+x"(best) : "x"(value), "x"(wins));
    asm("vblendvps %2, %1, %0, %0" : "+x"(best_tag) : "x"(tag), "x"(wins));
    return;
  }
#endif
  const auto wins = (value >= best) | (value != value);
  best = wins ? value : best;
  best_tag = wins ? tag : best_tag;
}

// Of bytes, to wider integers.
template <class Wide, class Byte>
inline Vector<Wide> load_widened(const Byte* unaligned) {
  static_assert(sizeof(Byte) == 1);
  [[maybe_unused]] constexpr bool kSigned = std::is_signed_v<Byte>;
  [[maybe_unused]] constexpr bool kToShorts = sizeof(Wide) == 2, kToInts = sizeof(Wide) == 4 && !kSigned;
#if defined(__AVX512F__)
  if constexpr (kToShorts) {
    const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(unaligned));
    return Vector<Wide>(kSigned ? _mm512_cvtepi8_epi16(bytes) : _mm512_cvtepu8_epi16(bytes));
  } else if constexpr (kToInts) {  // The masked form, because the plain one sets off a false warning in GCC 12.
    return Vector<Wide>(_mm512_maskz_cvtepu8_epi32(-1, _mm_loadu_si128(reinterpret_cast<const __m128i*>(unaligned))));
  }
#elif defined(__AVX2__)
  if constexpr (kToShorts) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(unaligned));
    return Vector<Wide>(kSigned ? _mm256_cvtepi8_epi16(bytes) : _mm256_cvtepu8_epi16(bytes));
  } else if constexpr (kToInts) {
    return Vector<Wide>(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(unaligned))));
  }
#elif defined(__SSE2__)
  if constexpr (kToInts) {
    int32_t four;
    __builtin_memcpy(&four, unaligned, sizeof(four));
    return Vector<Wide>(_mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_cvtsi32_si128(four), __m128i{}), __m128i{}));
  }
#endif
  typedef Byte Bytes __attribute__((vector_size(kLanes<Wide>)));
  Bytes bytes;
  __builtin_memcpy(&bytes, unaligned, sizeof(bytes));
  return __builtin_convertvector(bytes, Vector<Wide>);
}

// Stores the low bytes of each of a vector's integers.
template <class Narrow, class V>
inline void store_narrowed(Narrow* unaligned, V vector) {
  constexpr int kCount = sizeof(V) / sizeof(vector[0]);
#if defined(__AVX512F__)
  if constexpr (kCount == 16 && sizeof(Narrow) == 1) {
    return _mm_storeu_si128(reinterpret_cast<__m128i*>(unaligned), _mm512_maskz_cvtepi32_epi8(-1, __m512i(vector)));
  }
#elif defined(__AVX2__)
  if constexpr (kCount == 8 && sizeof(Narrow) == 1) {
    const __m256i bytes = _mm256_shuffle_epi8(__m256i(vector), _mm256_set1_epi32(0x0c080400));
    const __m128i joined = _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1));
    return _mm_storel_epi64(reinterpret_cast<__m128i*>(unaligned), joined);
  } else if constexpr (kCount == 8 && sizeof(Narrow) == 2) {
    const __m256i halves = _mm256_shuffle_epi8(__m256i(vector), _mm256_set1_epi64x(0x0d0c090805040100));
    const __m128i joined = _mm_unpacklo_epi64(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    return _mm_storeu_si128(reinterpret_cast<__m128i*>(unaligned), joined);
  }
#endif
  typedef Narrow Narrowed __attribute__((vector_size(kCount * sizeof(Narrow))));
  const Narrowed narrowed = __builtin_convertvector(vector, Narrowed);
  __builtin_memcpy(unaligned, &narrowed, sizeof(narrowed));
}

// Lane i is lane source(i) of a and b, end to end.
template <class V, class Source, int... kLane>
inline V shuffle(V a, V b, Source, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Source{}(kLane)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Source{}(kLane)...});
#endif
}

template <class V, class Source>
inline V shuffle(V a, V b, Source source) {
  return shuffle(a, b, source, std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>{});
}

// The even or the odd lanes of a and b, end to end: first within 16-byte groups, and then the halves of the groups.
template <int kParity, class V>
inline V every_other(V a, V b) {
  constexpr int kCount = sizeof(V) / sizeof(a[0]), kHalf = 8 / sizeof(a[0]);
  if constexpr (kVectorBytes == 64) return shuffle(a, b, [](int lane) { return 2 * lane + kParity; });  // One step.
  auto halves = Vector<double>(shuffle(a, b, [](int lane) {
    return lane / kHalf % 2 * kCount + lane / (2 * kHalf) * 2 * kHalf + lane % kHalf * 2 + kParity;
  }));
  return V(shuffle(halves, halves, [](int half) { return half * 2 % kLanes<double> + half * 2 / kLanes<double>; }));
}

// Combines all of a vector's lanes.
template <int kDistance = 1, class V, class Combine>
inline auto fold_lanes(V vector, Combine combine) {
  if constexpr (kDistance * sizeof(vector[0]) == sizeof(V)) {
    return vector[0];
  } else {
    return fold_lanes<2 * kDistance>(
        combine(vector, shuffle(vector, vector, [](int lane) { return lane ^ kDistance; })), combine);
  }
}

// Within each group of kGroup lanes, takes kRun lanes from a and b in turn, out of the group's first or second half.
template <int kGroup, int kRun, int kHalf, class V>
inline V zip(V a, V b) {
  constexpr int kCount = sizeof(V) / sizeof(a[0]);
  return shuffle(a, b, [](int lane) {
    int run = lane % kGroup / kRun;
    return run % 2 * kCount + lane / kGroup * kGroup + kHalf * kGroup / 2 + run / 2 * kRun + lane % kRun;
  });
}

// Lanes from a and b in turn.
template <class V>
inline std::pair<V, V> interleave(V a, V b) {
  constexpr int kCount = sizeof(V) / sizeof(a[0]);
  return {zip<kCount, 1, 0>(a, b), zip<kCount, 1, 1>(a, b)};
}

// Transposes the square whose rows are kRun vectors apart, and whose cells are runs of lanes within a group.
template <class T, int kGroup, int kRun>
inline __attribute__((always_inline)) void transpose_runs(Vector<T>* rows) {
  constexpr int kSide = kGroup / kRun;
  if constexpr (kSide > 1) {
    for (int round = 1; round < kSide; round *= 2) {
      Vector<T> zipped[kSide];
      for (int i = 0; i < kSide / 2; ++i) {
        zipped[2 * i] = zip<kGroup, kRun, 0>(rows[i * kRun], rows[(i + kSide / 2) * kRun]);
        zipped[2 * i + 1] = zip<kGroup, kRun, 1>(rows[i * kRun], rows[(i + kSide / 2) * kRun]);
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

#ifndef __AVX512F__  // Whose comparisons give bits in the first place.
// A bit for each lane of a comparison's result, with lanes of four or eight bytes.
template <class Mask>
inline uint32_t true_lanes(Mask mask) {
#if defined(__AVX2__)
  return sizeof(mask[0]) == 4 ? _mm256_movemask_ps(__m256(mask)) : _mm256_movemask_pd(__m256d(mask));
#elif defined(__SSE2__)
  return sizeof(mask[0]) == 4 ? _mm_movemask_ps(__m128(mask)) : _mm_movemask_pd(__m128d(mask));
#else
  uint32_t lanes = 0;
  for (unsigned i = 0; i < sizeof(mask) / sizeof(mask[0]); ++i) lanes |= uint32_t{mask[i] != 0} << i;
  return lanes;
#endif
}
#endif

// Bit i is set where a[i] > b[i], for vectors of float or double.
template <class V>
inline uint32_t greater_lanes(V a, V b) {
#if defined(__AVX512F__)
  return sizeof(a[0]) == 4 ? _mm512_cmp_ps_mask(__m512(a), __m512(b), _CMP_GT_OQ)
                           : _mm512_cmp_pd_mask(__m512d(a), __m512d(b), _CMP_GT_OQ);
#else
  return true_lanes(a > b);
#endif
}

// Bit i is set where a[i] < b[i], for vectors of uint32_t or uint64_t.
template <class V>
inline uint32_t lesser_lanes(V a, V b) {
  [[maybe_unused]] constexpr bool kInts = sizeof(a[0]) == 4;
#if defined(__AVX512F__)
  return kInts ? _mm512_cmplt_epu32_mask(__m512i(a), __m512i(b)) : _mm512_cmplt_epu64_mask(__m512i(a), __m512i(b));
#else
  return true_lanes(a < b);
#endif
}

}  // namespace jaxops::cpu::JAXOPS_ISA
