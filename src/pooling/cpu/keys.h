// A maximum of bytes or half floats is found among 16-bit integers in the same order, which doubles a vector's lanes.
#pragma once

#include "cpu/pixel_vectors.h"
#include "pooling/problems.h"

namespace jaxops::cpu::JAXOPS_ISA {

using Key = int16_t;
inline constexpr Key kNanKey = INT16_MAX;

template <class Real>
inline constexpr Real kGreatestNumber = std::is_same_v<Real, Key> ? kNanKey - 1 : kInfinity<Real>;

template <class Real>
inline constexpr Real kLeast = std::is_same_v<Real, Key> ? INT16_MIN : -kInfinity<Real>;

// Whether pixels of a type can be computed in Real, which is a float or Key.
template <class Pixel, class Real>
inline constexpr bool kComputesIn =
    std::is_same_v<Real, Key> ? sizeof(Pixel) <= 2 : std::is_same_v<Real, RealOf<Pixel>>;

// Zeros tie, and NaNs tie above everything.
template <class Pixel>
inline Vector<Key> load_keys(const Pixel* pixels) {
  if constexpr (sizeof(Pixel) == 1) {
    return load_widened<Key>(pixels);
  } else {
    constexpr Key kInfinityBits = std::is_same_v<Pixel, Float16> ? 0x7c00 : 0x7f80;
    const Vector<Key> bits = load(reinterpret_cast<const Key*>(pixels)), magnitude = bits & 0x7fff;
    return magnitude > kInfinityBits ? kNanKey : with_sign_of(magnitude, bits);
  }
}

template <class Pixel>
inline void store_keys(Pixel* pixels, Vector<Key> keys) {
  if constexpr (sizeof(Pixel) == 1) {
    store_narrowed(pixels, keys);
  } else {
    store(reinterpret_cast<Key*>(pixels), with_sign_of(keys, keys) | (keys & Key{INT16_MIN}));
  }
}

// Either keys or floats, whichever Value is.
template <class Value, class Pixel>
inline Vector<Value> load_values(const Pixel* pixels) {
  if constexpr (std::is_same_v<Value, Key> && !std::is_same_v<Pixel, Key>) {
    return load_keys(pixels);
  } else {
    return load_pixels<Value>(pixels);
  }
}

template <class Value, class Pixel>
inline void store_values(Pixel* pixels, Vector<Value> values) {
  if constexpr (std::is_same_v<Value, Key>) {
    store_keys(pixels, values);
  } else {
    store_pixels<Value>(pixels, values);
  }
}

}  // namespace jaxops::cpu::JAXOPS_ISA
