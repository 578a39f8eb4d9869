// Moves vectors of Real to and from arrays of any pixel type.
#pragma once

#include <algorithm>
#include <cstring>

#include "common/pixels.h"
#include "cpu/simd.h"

namespace jaxops::cpu::JAXOPS_ISA {

// Compilers find poor code for the conversions that are spelled out here, and good code for the rest.
template <class Real, class Pixel>
inline Vector<Real> load_pixels(const Pixel* pixels) {
  if constexpr (std::is_same_v<Pixel, Real>) return load(pixels);
  if constexpr (std::is_same_v<Real, float>) {
    [[maybe_unused]] constexpr bool kHalf = std::is_same_v<Pixel, Float16>, kBrain = std::is_same_v<Pixel, BFloat16>;
#ifdef __SSE2__
    if constexpr (std::is_same_v<Pixel, uint8_t>) {
      return __builtin_convertvector(load_widened<int32_t>(pixels), Vector<float>);
    }
#endif
#if defined(__AVX512F__)
    // Masked forms, because the plain ones set off a false warning in GCC 12.
    [[maybe_unused]] auto halves = [&] { return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(pixels)); };
    if constexpr (kHalf) return _mm512_maskz_cvtph_ps(-1, halves());
    if constexpr (kBrain) return Vector<float>(Vector<uint32_t>(_mm512_maskz_cvtepu16_epi32(-1, halves())) << 16);
#elif defined(__AVX2__)
    [[maybe_unused]] auto halves = [&] { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(pixels)); };
    if constexpr (kHalf) return _mm256_cvtph_ps(halves());
    if constexpr (kBrain) return Vector<float>(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves()), 16));
#endif
  }
  Real values[kLanes<Real>];
#pragma GCC unroll 1  // Unrolled, the loop would not be vectorized.
  for (int i = 0; i < kLanes<Real>; ++i) values[i] = to_real<Real>(pixels[i]);
  return load(values);
}

template <class Real, class Pixel>
inline void store_pixels(Pixel* pixels, Vector<Real> vector) {
  if constexpr (std::is_same_v<Pixel, Real>) return store(pixels, vector);
  if constexpr (std::is_same_v<Real, float> && std::is_same_v<Pixel, Float16>) {
#if defined(__AVX512F__)
    return _mm256_storeu_si256(reinterpret_cast<__m256i*>(pixels),
                               _mm512_maskz_cvtps_ph(-1, vector, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
    return _mm_storeu_si128(reinterpret_cast<__m128i*>(pixels), _mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
#endif
  }
  if constexpr (std::is_same_v<Real, float> && std::is_same_v<Pixel, BFloat16>) {
    return store_narrowed(reinterpret_cast<uint16_t*>(pixels), bfloat16_bits(vector, Vector<uint32_t>(vector)));
  }
  Real values[kLanes<Real>];
  store(values, vector);
#pragma GCC unroll 1
  for (int i = 0; i < kLanes<Real>; ++i) pixels[i] = from_real<Pixel>(values[i]);
}

template <class Real, class Pixel>
inline void stream_pixels(Pixel* aligned, Vector<Real> vector) {
  Pixel pixels[kLanes<Real>];
  store_pixels<Real>(pixels, vector);
  stream(aligned, pixels);
}

// For the end of an array, which has only `count` pixels.
template <class Real, class Pixel>
inline Vector<Real> load_pixels(const Pixel* pixels, int64_t count) {
  Pixel padded[kLanes<Real>] = {};
  std::memcpy(padded, pixels, count * sizeof(Pixel));
  return load_pixels<Real>(padded);
}

template <class Real, class Pixel>
inline void store_pixels(Pixel* pixels, Vector<Real> vector, int64_t count) {
  Pixel padded[kLanes<Real>];
  store_pixels<Real>(padded, vector);
  std::memcpy(pixels, padded, count * sizeof(Pixel));
}

template <class Real, class Pixel>
inline void widen_values(const Pixel* pixels, Real* wide, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes<Real> <= count; i += kLanes<Real>) store(wide + i, load_pixels<Real>(pixels + i));
  for (; i < count; ++i) wide[i] = to_real<Real>(pixels[i]);
}

template <class Real, class Pixel>
inline void narrow_values(const Real* wide, Pixel* result, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes<Real> <= count; i += kLanes<Real>) store_pixels<Real>(result + i, load(wide + i));
  for (; i < count; ++i) result[i] = from_real<Pixel>(wide[i]);
}

// Fills `count` values by repeating the first `period` of them.
template <class T>
inline void repeat(T* values, int64_t period, int64_t count) {
  for (int64_t done = period; done < count; done *= 2) std::copy_n(values, std::min(done, count - done), values + done);
}

}  // namespace jaxops::cpu::JAXOPS_ISA
