// The arithmetic that normalizes an image's values.
#pragma once

#include <cstdint>

#include "common/batched.h"
#include "common/pixels.h"

namespace jaxops {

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
