// The order of NMS as unsigned keys: score descending, then index ascending.
#pragma once

#include <cstdint>
#include <type_traits>

#include "common/floats.h"

namespace jaxops {

template <class Score>
struct Order {
  using Bits = BitsOf<Score>;
  // The place of the score above 32 bits of index. Keys are unique, so ties need no care anywhere else.
  using Key = std::conditional_t<sizeof(Score) == 4, uint64_t, unsigned __int128>;

  // Both ends are included.
  struct Range {
    Key first, last;

    JAXOPS_SHARED bool empty() const { return first > last; }
    JAXOPS_SHARED bool contains(Key key) const { return (first <= key) & (key <= last); }
  };

  static JAXOPS_SHARED Key key(Score score, int32_t index) {
    return Key{reorder(bit_cast<Bits>(flush(score)))} << 32 | static_cast<uint32_t>(index);
  }

  static JAXOPS_SHARED int32_t index(Key key) { return static_cast<int32_t>(key); }

  // The keys of the scores above `threshold`. Those of NaN lie beyond both infinities.
  static JAXOPS_SHARED Range above(Score threshold) {
    Key first = key(kInfinity<Score>, 0);
    return {first, (threshold == threshold ? key(threshold, 0) : first) - 1};
  }

  // Every score with a key up to `last` is greater than this, which rejects most scores in one comparison.
  static JAXOPS_SHARED Score floor(Key last) {
    Bits place = static_cast<Bits>(last >> 32);
    Score next = bit_cast<Score>(reorder(place + 1));
    return place >= kZero ? lesser(next, -kSmallestNormal<Score>) : next;
  }

 private:
  static constexpr Bits kZero = ~Bits{0} >> 1;

  // Turns a float's bits into its place in descending order, and back.
  static JAXOPS_SHARED Bits reorder(Bits bits) { return bits > kZero ? bits : kZero - bits; }
};

}  // namespace jaxops
