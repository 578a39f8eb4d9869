// The channels of a bin that RoI align holds in registers at once.
#pragma once

#include "cpu/pixel_vectors.h"

namespace jaxops::cpu::JAXOPS_ISA {

// kCount values of kStep channels each. Only single channels may have a stride.
template <class Real, int kStep, int kCount>
struct Channels {
  static constexpr int kSize = kCount * kStep;
  static constexpr bool kIsWide = kStep == kLanes<Real>;
  using Value = std::conditional_t<kStep == 1, Real, typename VectorOf<Real, kStep * sizeof(Real)>::Type>;

  Value values[kCount] = {};

  template <class Pixel>
  [[gnu::always_inline]] void add(const Pixel* from, int64_t stride, Real weight) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) values[i] += weight * read(from + offset(i, stride));
  }

  [[gnu::always_inline]] void add(const Channels& other, Real weight) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) values[i] += weight * other.values[i];
  }

  [[gnu::always_inline]] void add_to(Real* to, int64_t stride, Real weight) const {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i)
      write(to + offset(i, stride), read(to + offset(i, stride)) + weight * values[i], false);
  }

  // Streaming needs aligned vectors.
  template <class Pixel>
  [[gnu::always_inline]] void store(Pixel* to, int64_t stride, bool streams) const {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) write(to + offset(i, stride), values[i], streams);
  }

 private:
  static int64_t offset(int i, int64_t stride) { return i * (kStep == 1 ? stride : kStep); }

  template <class Pixel>
  [[gnu::always_inline]] static Value read(const Pixel* from) {
    if constexpr (kIsWide) {
      return load_pixels<Real>(from);
#ifdef __F16C__
    } else if constexpr (std::is_same_v<Pixel, Float16> && kStep == 1) {
      return _cvtsh_ss(from->bits);
    } else if constexpr (std::is_same_v<Pixel, Float16> && kStep == 4) {
      return _mm_cvtph_ps(_mm_loadu_si64(from));
    } else if constexpr (std::is_same_v<Pixel, BFloat16> && kStep == 4) {
      return Value(_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadu_si64(from)));
#endif
    } else {
      Real reals[kStep];
      for (int i = 0; i < kStep; ++i) reals[i] = to_real<Real>(from[i]);
      Value value;
      std::memcpy(&value, std::is_same_v<Pixel, Real> ? static_cast<const void*>(from) : reals, sizeof(value));
      return value;
    }
  }

  template <class Pixel>
  [[gnu::always_inline]] static void write(Pixel* to, Value value, bool streams) {
    if constexpr (kIsWide) {
      streams ? stream_pixels<Real>(to, value) : store_pixels<Real>(to, value);
#ifdef __F16C__
    } else if constexpr (std::is_same_v<Pixel, Float16> && kStep == 1) {
      to->bits = _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
    } else if constexpr (std::is_same_v<Pixel, Float16> && kStep == 4) {
      _mm_storeu_si64(to, _mm_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#endif
    } else {
      Real reals[kStep];
      std::memcpy(reals, &value, sizeof(value));
      for (int i = 0; i < kStep; ++i) to[i] = from_real<Pixel>(reals[i]);
    }
  }
};

// Covers [0, count) with calls of visit(zeroed Channels, first).
template <class Real, class Visit>
[[gnu::always_inline]] inline void for_each_group(int64_t count, bool are_neighbours, Visit visit) {
  constexpr int kFull = kLanes<Real>;
  int64_t first = 0;
  auto cover = [&]<class Group>(Group group) __attribute__((always_inline)) {
    for (; first + Group::kSize <= count; first += Group::kSize) visit(group, first);
  };
  if (!are_neighbours) {
    cover(Channels<Real, 1, 4>{});
  } else if (count >= 4) {
    cover(Channels<Real, kFull, kVectorBytes == 64 ? 16 : 8>{});  // Half the registers.
    cover(Channels<Real, kFull, 4>{});
    cover(Channels<Real, kFull, 2>{});
    cover(Channels<Real, kFull, 1>{});
    if constexpr (kFull > 8) cover(Channels<Real, 8, 1>{});
    if constexpr (kFull > 4) cover(Channels<Real, 4, 1>{});
  }
  cover(Channels<Real, 1, 3>{});
  cover(Channels<Real, 1, 2>{});
  cover(Channels<Real, 1, 1>{});
}

}  // namespace jaxops::cpu::JAXOPS_ISA
