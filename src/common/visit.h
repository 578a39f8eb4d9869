// From run-time values to template arguments.
#pragma once

#include <cstdint>
#include <type_traits>

namespace jaxops {

template <auto kValue>
using Constant = std::integral_constant<decltype(kValue), kValue>;

// Calls `visit` with `value` as a constant. It must be among kValues.
template <auto... kValues, class Value, class Visit>
void visit_constant(Value value, Visit visit) {
  ((value == kValues ? visit(Constant<kValues>{}) : void()), ...);
}

// Calls `visit` with an unsigned integer of that size.
template <class Visit>
void visit_word(int bytes, Visit visit) {
  if (bytes == 1) return visit(uint8_t{});
  if (bytes == 2) return visit(uint16_t{});
  bytes == 4 ? visit(uint32_t{}) : visit(0ull);
}

}  // namespace jaxops
