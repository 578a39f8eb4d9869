// The types that a matrix holds, and how they add.
#pragma once

#include <cstdint>
#include <type_traits>

#include "common/pixels.h"
#include "common/visit.h"

namespace jaxops {

struct ValueType {
  enum Kind { kBool, kInteger, kFloat, kBFloat, kComplex } kind;
  int bytes;
};

template <class Real>
struct Complex {
  Real real, imaginary;

  JAXOPS_SHARED void operator+=(Complex other) {
    real += other.real;
    imaginary += other.imaginary;
  }
};

template <class Value>
inline constexpr bool kIsHalf = std::is_same_v<Value, Float16> || std::is_same_v<Value, BFloat16>;

// What duplicates add in, which is at least four bytes wide.
template <class Value>
using SumOf = std::conditional_t<kIsHalf<Value>, float, std::conditional_t<(sizeof(Value) < 4), uint32_t, Value>>;

template <class Value>
JAXOPS_SHARED SumOf<Value> to_sum(Value value) {
  if constexpr (kIsHalf<Value>) {
    return widen(value);
  } else {
    return value;
  }
}

template <class Value>
JAXOPS_SHARED Value from_sum(SumOf<Value> sum) {
  if constexpr (kIsHalf<Value>) {
    return from_real<Value>(sum);
  } else {
    return static_cast<Value>(sum);
  }
}

// These call `visit` with a value of the C++ type for `type`.
template <class Visit>
void visit_half(ValueType type, Visit visit) {
  type.kind == ValueType::kBFloat ? visit(BFloat16{}) : visit(Float16{});
}

// For floats and complex numbers that are not half types.
template <class Visit>
void visit_gradient(ValueType type, Visit visit) {
  if (type.kind == ValueType::kComplex) return type.bytes == 8 ? visit(Complex<float>{}) : visit(Complex<double>{});
  type.bytes == 4 ? visit(float{}) : visit(double{});
}

// Integers are unsigned, which add to the same bits as signed ones and may wrap.
template <class Visit>
void visit_value(ValueType type, Visit visit) {
  if (type.kind == ValueType::kBool) return visit(bool{});
  if (type.kind == ValueType::kInteger) return visit_word(type.bytes, visit);
  type.bytes == 2 ? visit_half(type, visit) : visit_gradient(type, visit);
}

}  // namespace jaxops
