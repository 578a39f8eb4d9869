// Max pooling of the images in the rows of CSR matrices.
#pragma once

#include "pooling/problems.h"
#include "slicing/problems.h"

namespace jaxops {

// The slots of one row of a matrix, or a run of those that are in none.
struct RowSlots {
  int64_t row;  // Or -1.
  int64_t end;
};

struct SparsePoolProblem {
  CsrProblem matrix;  // With all its rows as the window. For kScatter, its values are the result.
  PoolProblem row;    // Of one row made dense, without its arrays.
  Axis down, across;  // Neither is dilated.
  Radix height, width;
  int64_t channels;
  void* pooled;
  uint8_t* codes;

  JAXOPS_SHARED int64_t windows_in_plane() const { return int64_t{down.windows} * across.windows; }

  // Those from `slot` on. Whatever the pointers are, it gives a row that exists, and at least one slot.
  JAXOPS_SHARED RowSlots locate(int64_t item, int64_t slot) const {
    const Integers pointers = matrix.pointers.item(item);
    int64_t low = 0, high = matrix.windows.rows + 1;  // Around the first pointer that is past the slot.
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      pointers[middle] <= slot ? low = middle + 1 : high = middle;
    }
    return low > matrix.windows.rows ? RowSlots{-1, matrix.slots} : RowSlots{low - 1, pointers[low]};
  }

  // For kScatter: the sum of the windows whose codes name an entry's cell.
  template <class Pixel>
  JAXOPS_SHARED Pixel gradient(int64_t item, int64_t matrix_row, int64_t column) const {
    if (matrix_row < 0 || column < 0 || column >= matrix.windows.columns) return {};
    const int32_t x = width.take(column), y = height.take(column);
    const int64_t plane = (item * matrix.windows.rows + matrix_row) * channels + column;
    const Range tops = down.hull(y, true), lefts = across.hull(x, true);
    RealOf<Pixel> sum = 0;
    for (int32_t top = tops.begin; top < tops.end; ++top) {
      const int64_t first = plane * windows_in_plane() + int64_t{top} * across.windows;
      int32_t code = y - down.start(top) + (x - across.start(lefts.begin)) * down.taps;
      JAXOPS_ROLLED
      for (int32_t left = lefts.begin; left < lefts.end; ++left, code -= across.tap_period * down.taps) {
        if (codes[first + left] == code) sum += widen(static_cast<const Pixel*>(pooled)[first + left]);
      }
    }
    return from_real<Pixel>(sum);
  }
};

}  // namespace jaxops
