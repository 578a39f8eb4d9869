// The types that images, feature maps, boxes and scores are stored in.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "common/floats.h"

namespace jaxops {

enum class StoredType { kUint8, kFloat16, kBFloat16, kFloat32, kFloat64, kUint16, kInt16, kInt32, kInt8 };

JAXOPS_SHARED int size_of(StoredType type) {
  if (type == StoredType::kUint8 || type == StoredType::kInt8) return 1;
  if (type == StoredType::kFloat64) return 8;
  return type == StoredType::kFloat32 || type == StoredType::kInt32 ? 4 : 2;
}

// Each of these calls `visit` with a value of the C++ type for `type`, which must be no wider than Real.
template <class Real, class Visit>
JAXOPS_SHARED void visit_float(StoredType type, Visit visit) {
  if (type == StoredType::kFloat16) return visit(Float16{});
  if (type == StoredType::kBFloat16) return visit(BFloat16{});
  if constexpr (std::is_same_v<Real, double>) {
    if (type == StoredType::kFloat32) return visit(float{});
  }
  visit(Real{});
}

template <class Real, class Visit>
JAXOPS_SHARED void visit_byte_or_float(StoredType type, Visit visit) {
  type == StoredType::kUint8 ? visit(uint8_t{}) : visit_float<Real>(type, visit);
}

template <class Real, class Visit>
JAXOPS_SHARED void visit_pixel(StoredType type, Visit visit) {
  if (type == StoredType::kUint16) return visit(uint16_t{});
  if (type == StoredType::kInt16) return visit(int16_t{});
  type == StoredType::kInt32 ? visit(int32_t{}) : visit_byte_or_float<Real>(type, visit);
}

// Calls `visit` with `data` as a pointer to its float type, which must be one that computes in Real.
template <class Real, class Visit>
JAXOPS_SHARED auto visit_floats(const void* data, StoredType type, Visit visit) {
  if constexpr (std::is_same_v<Real, float>) {
    if (type == StoredType::kFloat16) return visit(static_cast<const Float16*>(data));
    if (type == StoredType::kBFloat16) return visit(static_cast<const BFloat16*>(data));
  }
  return visit(static_cast<const Real*>(data));
}

// Calls `visit` with a value of the type that `type` computes in, or that a kernel between two types does.
template <class Visit>
void visit_compute_type(StoredType type, Visit visit) {
  type == StoredType::kFloat64 ? visit(double{}) : visit(float{});
}

template <class Visit>
void visit_compute_type(StoredType source, StoredType result, Visit visit) {
  visit_compute_type(source == StoredType::kFloat64 ? source : result, visit);
}

template <class Real, class Pixel>
JAXOPS_SHARED Real to_real(Pixel x) {
  if constexpr (std::is_arithmetic_v<Pixel>) {
    return static_cast<Real>(x);
  } else {
    return widen(x);
  }
}

// Rounds to the nearest, ties to even. A byte means nothing if `x` is out of its range, which is safe.
template <class Pixel, class Real>
JAXOPS_SHARED Pixel from_real(Real x) {
  if constexpr (std::is_same_v<Pixel, Float16>) {
    return to_float16(x);
  } else if constexpr (std::is_same_v<Pixel, BFloat16>) {
    return to_bfloat16(x);
  } else if constexpr (sizeof(Pixel) == 1) {
    return bit_cast<uint32_t>(static_cast<float>(x) + 0x1.8p23f);  // Floats of that size are a unit apart.
  } else {
    return static_cast<Pixel>(x);
  }
}

}  // namespace jaxops
