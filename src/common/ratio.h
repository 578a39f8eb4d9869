// Division by a number that is known beforehand, done by multiplying.
#pragma once

#include <cstdint>

#include "common/portable.h"

namespace jaxops {

// Multiplies by a fraction, held to 64 binary places. That is exact for numbers below 2^31.
class Ratio {
 public:
  Ratio() = default;

  // Gives the greatest integer that is at most the product.
  static Ratio at_most(uint32_t numerator, uint32_t denominator) {
    return Ratio(ceil_div<Wide>(Wide{numerator} << 64, denominator));
  }

  // Gives the greatest integer that is less than the product, which must be positive.
  static Ratio less_than(uint32_t numerator, uint32_t denominator) {
    return Ratio(ceil_div<Wide>(Wide{numerator} << 64, denominator) - 1);
  }

  JAXOPS_SHARED int32_t operator()(uint32_t x) const {
    return x * whole_ + static_cast<uint32_t>((uint64_t{x} * high_ + (uint64_t{x} * low_ >> 32)) >> 32);
  }

 private:
  using Wide = unsigned __int128;

  explicit Ratio(Wide bits) : whole_(bits >> 64), high_(bits >> 32), low_(bits) {}

  uint32_t whole_, high_, low_;
};

// The size of one digit of a flat index.
class Radix {
 public:
  Radix() = default;
  explicit Radix(int64_t size)
      : size_(size), inverse_(Ratio::at_most(size <= INT32_MAX, lesser<int64_t>(size, INT32_MAX))) {}

  JAXOPS_SHARED int64_t size() const { return size_; }

  // Removes the lowest digit from `index`, and returns it.
  JAXOPS_SHARED int64_t take(int64_t& index) const {
    const int64_t whole = index;
    index = whole <= INT32_MAX ? inverse_(whole) : whole / size_;
    return whole - index * size_;
  }

 private:
  int64_t size_;
  Ratio inverse_;
};

}  // namespace jaxops
