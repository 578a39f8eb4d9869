// Floating-point storage types, and the types that they compute in.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "common/portable.h"

namespace jaxops {

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

template <class Real>
using BitsOf = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;

template <class Real>
inline constexpr Real kSmallestNormal = std::numeric_limits<Real>::min();

template <class Real>
inline constexpr Real kInfinity = std::numeric_limits<Real>::infinity();

JAXOPS_SHARED float widen(float x) { return x; }
JAXOPS_SHARED double widen(double x) { return x; }
JAXOPS_SHARED float widen(BFloat16 x) { return bit_cast<float>(uint32_t{x.bits} << 16); }

JAXOPS_SHARED float widen(Float16 x) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  // Masks in place of branches, so that loops over it vectorize on every instruction set.
  int32_t magnitude = x.bits & 0x7fff;
  uint32_t is_special = -uint32_t{magnitude >= 0x7c00}, is_subnormal = -uint32_t{magnitude < 0x400};
  uint32_t rebiased = ((magnitude << 13) + (112 << 23)) | (is_special & 0x7f800000);
  uint32_t subnormal = bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  return bit_cast<float>((subnormal & is_subnormal) | (rebiased & ~is_subnormal) | (x.bits & 0x8000u) << 16);
#endif
}

// The bfloat16 of each float, given its bits too. For scalars or SIMD vectors.
template <class Floats, class Words>
JAXOPS_SHARED Words bfloat16_bits(Floats x, Words bits) {
  return x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff;
}

// Both round to the nearest, ties to even.
JAXOPS_SHARED BFloat16 to_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
  BFloat16 narrow;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
#else
  return {static_cast<uint16_t>(bfloat16_bits(x, bit_cast<uint32_t>(x)))};
#endif
}

JAXOPS_SHARED Float16 to_float16(float x) {
#ifdef __CUDA_ARCH__
  Float16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
#else
  int32_t bits = bit_cast<int32_t>(x), magnitude = bits & 0x7fffffff;
  int32_t normal = (lesser(magnitude, 143 << 23) - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // A float near 0.5 has the spacing of a subnormal float16, so the addition rounds.
  int32_t subnormal = bit_cast<int32_t>(bit_cast<float>(magnitude) + 0.5f) - bit_cast<int32_t>(0.5f);
  int32_t number = magnitude < 113 << 23 ? subnormal : normal;
  return {static_cast<uint16_t>((magnitude > 0x7f800000 ? 0x7e00 : number) | (bits >> 16 & 0x8000))};
#endif
}

// Subnormals and -0.0 become 0.0, whatever the processor's mode.
template <class Real>
JAXOPS_SHARED Real flush(Real x) {
  return __builtin_fabs(x) < kSmallestNormal<Real> ? 0 : x;
}

// a * b, which is never fused with a later addition.
template <class Real>
JAXOPS_SHARED Real rounded_product(Real a, Real b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Real, float>) return __fmul_rn(a, b);
  return __dmul_rn(a, b);
#else
  volatile Real product = a * b;
  return product;
#endif
}

}  // namespace jaxops
