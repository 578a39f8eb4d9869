// The channels of a bin that RoI align holds in registers at once.
#pragma once

#include "cpu/pixel_vectors.h"

namespace jaxops::cpu::JAXOPS_ISA {

enum class Unit { kVector, kNeighbour, kStrided };

// kCount vectors of channels, or kCount single ones. The compiler puts neighbours in a short vector.
template <class Real, Unit kUnit, int kCount>
struct Channels {
  static constexpr bool kIsWide = kUnit == Unit::kVector;
  static constexpr int kStep = kIsWide ? kLanes<Real> : 1, kSize = kCount * kStep;
  using Value = std::conditional_t<kIsWide, Vector<Real>, Real>;

  Value values[kCount] = {};

  template <class Pixel>
  [[gnu::always_inline]] void add(const Pixel* from, int64_t stride, Real weight) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) values[i] += weight * read(from, stride, i);
  }

  [[gnu::always_inline]] void add_to(Real* to, int64_t stride, Real weight) const {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) write(to, stride, i, read(to, stride, i) + weight * values[i], false);
  }

  // Streaming needs aligned vectors.
  template <class Pixel>
  [[gnu::always_inline]] void store(Pixel* to, int64_t stride, bool streams) const {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) write(to, stride, i, values[i], streams);
  }

 private:
  template <class Pixel>
  [[gnu::always_inline]] static Value read(const Pixel* from, int64_t stride, int i) {
    if constexpr (kIsWide) {
      return load_pixels<Real>(from + i * kStep);
    } else {
      return to_real<Real>(from[kUnit == Unit::kStrided ? i * stride : i]);
    }
  }

  template <class Pixel>
  [[gnu::always_inline]] static void write(Pixel* to, int64_t stride, int i, Value value, bool streams) {
    if constexpr (kIsWide) {
      streams ? stream_pixels<Real>(to + i * kStep, value) : store_pixels<Real>(to + i * kStep, value);
    } else {
      to[kUnit == Unit::kStrided ? i * stride : i] = from_real<Pixel>(value);
    }
  }
};

// Covers [begin, end) with calls of visit(zeroed Channels, first).
template <class Real, class Visit>
[[gnu::always_inline]] inline void for_each_group(int64_t begin, int64_t end, bool are_neighbours, Visit visit) {
  auto cover = [&]<class Group>(Group group) __attribute__((always_inline)) {
    for (; begin + Group::kSize <= end; begin += Group::kSize) visit(group, begin);
  };
  if (!are_neighbours) {
    cover(Channels<Real, Unit::kStrided, 4>{});
  } else {
    if (end - begin >= kLanes<Real>) {
      cover(Channels<Real, Unit::kVector, kVectorBytes == 64 ? 16 : 8>{});  // Half the registers.
      cover(Channels<Real, Unit::kVector, 4>{});
      cover(Channels<Real, Unit::kVector, 1>{});
    }
    if constexpr (kLanes<Real> > 8) cover(Channels<Real, Unit::kNeighbour, 8>{});
    if constexpr (kLanes<Real> > 4) cover(Channels<Real, Unit::kNeighbour, 4>{});
    if constexpr (kLanes<Real> > 3) cover(Channels<Real, Unit::kNeighbour, 3>{});
  }
  cover(Channels<Real, Unit::kNeighbour, 1>{});
}

}  // namespace jaxops::cpu::JAXOPS_ISA
