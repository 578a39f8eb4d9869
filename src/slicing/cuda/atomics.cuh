#pragma once

#include "slicing/values.h"

namespace jaxops::cuda {

template <class Sum>
__device__ void add_atomically(Sum* to, Sum value) {
  atomicAdd(to, value);
}

template <class Real>
__device__ void add_atomically(Complex<Real>* to, Complex<Real> value) {
  atomicAdd(&to->real, value.real);
  atomicAdd(&to->imaginary, value.imaginary);
}

}  // namespace jaxops::cuda
