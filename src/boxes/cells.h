// The geometry of NMS's spatial index, a hashed grid for each level of box size.
//
// A box is filed once: on the level of its longer side, in the cell that holds its core's low corner. The boxes that
// can remove another lie in a few cells of a few levels. Cells scale with their level and are hashed, so the index
// needs no extent, and suffers from neither outliers nor a mix of sizes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "boxes/geometry.h"

namespace jaxops {

// Each level spans a factor of four in size, over the range of float.
inline constexpr int kLevels = 128;

// Multiples of these irrational fractions of 2^32 spread neighbouring cells evenly over any number of buckets.
inline constexpr uint32_t kColumnHash = 0xc13fa9a9, kRowHash = 0x91e10da5, kLabelHash = 0x9e3779b9;

// The buckets of one level.
struct LevelTable {
  uint32_t first, count;

  JAXOPS_SHARED uint32_t bucket(uint32_t hash) const {
    return first + static_cast<uint32_t>(uint64_t{hash} * count >> 32);
  }
};

// A rectangle of cells. If it has as many as its level has buckets, reading every bucket is cheaper.
struct CellRange {
  uint32_t first_hash, columns, rows;

  JAXOPS_SHARED uint32_t hash(uint32_t column, uint32_t row) const {
    return first_hash + column * kColumnHash + row * kRowHash;
  }
  JAXOPS_SHARED bool covers(const LevelTable& table) const { return uint64_t{columns} * rows >= table.count; }
};

template <class Real>
class Cells {
 public:
  // A cell is `cores_per_cell` times as wide as the widest core on its level.
  JAXOPS_SHARED Cells(const OverlapRule<Real>& rule, Real cores_per_cell)
      : rule_(rule),
        greatest_ratio_(1 / rule.least_ratio),
        core_share_(1 - 2 * rule.least_share + OverlapRule<Real>::kMargin),
        cells_per_side_(1 / (cores_per_cell * greater(core_share_, Real{1} / 64))) {}

  static JAXOPS_SHARED int level(const Box<Real>& box) { return level_of(longer_side(box)); }

  // The levels that can hold a box that removes this one.
  JAXOPS_SHARED int first_level(const Box<Real>& box) const { return level_of(longer_side(box) * rule_.least_ratio); }
  JAXOPS_SHARED int last_level(const Box<Real>& box) const { return level_of(longer_side(box) * greatest_ratio_); }

  // The hash of the cell that a box is filed in.
  JAXOPS_SHARED uint32_t home(const Box<Real>& box, int32_t label) const {
    Box<Real> core = rule_.core(box);
    return hash(cell(core.x1, level(box)), cell(core.y1, level(box)), label);
  }

  // The cells of one level that can hold a box that removes this one.
  JAXOPS_SHARED CellRange near(const Box<Real>& box, int32_t label, int level) const {
    Box<Real> core = rule_.core(box);
    Cell x = cell(lowest_corner(core.x1, box.x2 - box.x1, level), level);
    Cell y = cell(lowest_corner(core.y1, box.y2 - box.y1, level), level);
    return {hash(x, y, label), span(x, cell(core.x2, level)), span(y, cell(core.y2, level))};
  }

 private:
  using Cell = std::make_signed_t<BitsOf<Real>>;

  static JAXOPS_SHARED Real longer_side(const Box<Real>& box) { return greater(box.x2 - box.x1, box.y2 - box.y1); }
  static JAXOPS_SHARED int level_of(Real side) { return bit_cast<uint32_t>(static_cast<float>(side)) >> 24; }
  static JAXOPS_SHARED Real power_of_two(int biased_exponent) { return bit_cast<float>(biased_exponent << 23); }

  static JAXOPS_SHARED uint32_t hash(uint32_t column, uint32_t row, uint32_t label) {
    return column * kColumnHash + row * kRowHash + label * kLabelHash;
  }

  static JAXOPS_SHARED uint32_t span(Cell first, Cell last) {
    return static_cast<uint32_t>(lesser<Cell>(last - first + 1, INT32_MAX));
  }

  // How low a core on `level` can start, and still reach the core that starts at `corner` in a box of this `side`.
  JAXOPS_SHARED Real lowest_corner(Real corner, Real side, int level) const {
    Real longest = lesser(side * greatest_ratio_, power_of_two(lesser(2 * level + 2, 255)));
    Real rounding = greater(corner, -corner) * (4 * std::numeric_limits<Real>::epsilon()) + 4 * kSmallestNormal<Real>;
    return corner - (longest * core_share_ + rounding);
  }

  // Any monotonic function would be correct. This one also sends NaN to the lowest cell.
  JAXOPS_SHARED Cell cell(Real coordinate, int level) const {
    constexpr Real kLimit = Cell{1} << (8 * sizeof(Cell) - 3);
    Real scale = cells_per_side_ * power_of_two(greater(252 - 2 * level, 0));
    return static_cast<Cell>(lesser(greater(coordinate * scale, -kLimit), kLimit));
  }

  OverlapRule<Real> rule_;
  Real greatest_ratio_;  // Of two sides.
  Real core_share_;      // Of a side.
  Real cells_per_side_;
};

}  // namespace jaxops
