// The types that images are stored in, and the arithmetic that normalizes their values.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "common/batched.h"
#include "common/floats.h"

namespace jaxops {

enum class PixelType { kUint8, kFloat16, kBFloat16, kFloat32, kFloat64, kUint16, kInt16, kInt32 };

JAXOPS_SHARED int size_of(PixelType type) {
  if (type == PixelType::kUint8) return 1;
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

// (x / 255 - mean) / std, or the same without the 255, with no division.
template <class Real>
struct Normalizer {
  // Their sum is 1 / 255 or 1. One rounded reciprocal would miss x / 255 for half of all bytes.
  Real lead, rest;

  JAXOPS_SHARED explicit Normalizer(bool divide_by_255)
      : lead(divide_by_255 ? Real(257.0 / 65536) : Real(0.5)),
        rest(divide_by_255 ? Real(1.0 / 255 / 65536) : Real(0.5)) {}

  // For scalars or SIMD vectors. `gain` is 1 / std.
  template <class Value, class Statistic>
  JAXOPS_SHARED Value operator()(Value x, Statistic mean, Statistic gain) const {
    return (x * lead + x * rest - mean) * gain;
  }
};

// An operand with a value for each channel, or one for them all, in the type that the kernel computes in.
struct PerChannel {
  Batched values;
  int64_t step;  // 1 or 0.

  template <class Real>
  struct Item {
    const Real* values;
    int64_t step;

    JAXOPS_SHARED Real operator[](int64_t channel) const { return values[channel * step]; }
  };

  template <class Real>
  JAXOPS_SHARED Item<Real> item(int64_t position) const {
    return {values.item<Real>(position), step};
  }
};

}  // namespace jaxops
