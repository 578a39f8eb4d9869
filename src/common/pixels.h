// The types that images and feature maps are stored in.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "common/floats.h"

namespace jaxops {

enum class PixelType { kUint8, kFloat16, kBFloat16, kFloat32, kFloat64, kUint16, kInt16, kInt32, kInt8 };

JAXOPS_SHARED int size_of(PixelType type) {
  if (type == PixelType::kUint8 || type == PixelType::kInt8) return 1;
  if (type == PixelType::kFloat64) return 8;
  return type == PixelType::kFloat32 || type == PixelType::kInt32 ? 4 : 2;
}

// Each of these calls `visit` with a value of the C++ type for `type`, which must be no wider than Real.
template <class Real, class Visit>
JAXOPS_SHARED void visit_float(PixelType type, Visit visit) {
  if (type == PixelType::kFloat16) return visit(Float16{});
  if (type == PixelType::kBFloat16) return visit(BFloat16{});
  if constexpr (std::is_same_v<Real, double>) {
    if (type == PixelType::kFloat32) return visit(float{});
  }
  visit(Real{});
}

template <class Real, class Visit>
JAXOPS_SHARED void visit_byte_or_float(PixelType type, Visit visit) {
  type == PixelType::kUint8 ? visit(uint8_t{}) : visit_float<Real>(type, visit);
}

template <class Real, class Visit>
JAXOPS_SHARED void visit_pixel(PixelType type, Visit visit) {
  if (type == PixelType::kUint16) return visit(uint16_t{});
  if (type == PixelType::kInt16) return visit(int16_t{});
  type == PixelType::kInt32 ? visit(int32_t{}) : visit_byte_or_float<Real>(type, visit);
}

// Calls `visit` with a value of the type that a kernel between these two computes in.
template <class Visit>
void visit_compute_type(PixelType source, PixelType result, Visit visit) {
  source == PixelType::kFloat64 || result == PixelType::kFloat64 ? visit(double{}) : visit(float{});
}

template <class Real, class Pixel>
JAXOPS_SHARED Real to_real(Pixel x) {
  if constexpr (std::is_arithmetic_v<Pixel>) {
    return static_cast<Real>(x);
  } else {
    return widen(x);
  }
}

// Rounds to the nearest, ties to even. For uint8, `x` must be within [0, 255].
template <class Pixel, class Real>
JAXOPS_SHARED Pixel from_real(Real x) {
  if constexpr (std::is_same_v<Pixel, Float16>) {
    return to_float16(x);
  } else if constexpr (std::is_same_v<Pixel, BFloat16>) {
    return to_bfloat16(x);
  } else if constexpr (std::is_same_v<Pixel, uint8_t>) {
    return bit_cast<uint32_t>(static_cast<float>(x) + 0x1p23f);  // Floats of that size are a unit apart.
  } else {
    return static_cast<Pixel>(x);
  }
}

}  // namespace jaxops
