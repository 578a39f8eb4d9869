// What the slicing kernels are asked to do. A line is a row of a window, and a cell is one of its values. Both are
// numbered through all the windows of the batch.
#pragma once

#include <cstdint>

#include "common/batched.h"
#include "common/ratio.h"
#include "slicing/values.h"

namespace jaxops {

// An array of int32 or int64.
struct Integers {
  const void* data;
  bool is_wide;

  JAXOPS_SHARED int64_t operator[](int64_t i) const {
    return is_wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }

  JAXOPS_SHARED Integers operator+(int64_t i) const {
    return {static_cast<const char*>(data) + i * (is_wide ? 8 : 4), is_wide};
  }
};

struct BatchedIntegers {
  Batched all;
  bool is_wide;

  JAXOPS_SHARED Integers item(int64_t position) const { return {all.item(position), is_wide}; }
};

struct Interval {
  int64_t begin, end;

  JAXOPS_SHARED int64_t size() const { return end - begin; }
};

// Where a line starts in its batch item's matrix, which may be outside it.
struct Origin {
  int64_t item, row, column;
};

struct Windows {
  int64_t rows, columns;  // Of a matrix.
  BatchedIntegers positions;
  int coordinates;  // Of a position: none, its row, or its row and column. The rest are 0.
  Radix per_item, height;
  int64_t width;
  int64_t first_line, lines;  // Those to slice. Other functions count from the first of them.

  static Windows whole(int64_t items, int64_t rows, int64_t columns) {
    return {rows, columns, {}, 0, Radix(1), Radix(rows), columns, 0, items * rows};
  }

  JAXOPS_SHARED int64_t cells() const { return lines * width; }
  JAXOPS_SHARED bool has_row(int64_t row) const { return static_cast<uint64_t>(row) < static_cast<uint64_t>(rows); }

  // A window that is far outside is brought closer, so that no sum overflows.
  JAXOPS_SHARED Origin corner(int64_t item, int64_t window) const {
    const Integers position = positions.item(item) + window * coordinates;
    return {item, coordinates > 0 ? clamp(position[0], -height.size(), rows) : 0,
            coordinates > 1 ? clamp(position[1], -width, columns) : 0};
  }

  JAXOPS_SHARED Origin origin(int64_t line) const {
    line += first_line;
    const int64_t down = height.take(line), window = per_item.take(line);
    Origin origin = corner(line, window);
    origin.row += down;
    return origin;
  }

  // Those of a line's cells `part` whose columns are in the matrix, if the line starts at `column`.
  JAXOPS_SHARED Interval inside(int64_t column, Interval part) const {
    const int64_t begin = clamp(-column, part.begin, part.end);
    return {begin, clamp(columns - column, begin, part.end)};
  }
};

// Copies windows out of dense matrices. The adjoint adds them into zeros.
struct SliceProblem {
  Windows windows;
  Batched values;  // The matrices'. They are the adjoint's result, and then do not broadcast.
  void* cells;
  ValueType type;
  bool adjoint;

  template <class Value>
  JAXOPS_SHARED Value* values_of(int64_t item) const {
    return const_cast<Value*>(values.item<Value>(item));
  }
};

// The entries of a row, and which of them a part of a line takes.
template <class Value>
struct Entries {
  Integers columns;
  Value* values;
  int64_t count;
  uint64_t first_column, width;  // Taken are `width` columns from this one on,
  int64_t first_cell;            // which go to the line's cells from this one on.

  JAXOPS_SHARED Entries part(Interval entries) const {
    return {columns + entries.begin, values + entries.begin, entries.size(), first_column, width, first_cell};
  }
};

// The columns that are taken, for indices read as unsigned: those whose distance from `first` is less than `count`.
template <class Index>
struct Columns {
  Index first, count;

  template <class Value>
  JAXOPS_SHARED explicit Columns(const Entries<Value>& entries) {
    constexpr uint64_t kFirstNegative = uint64_t{1} << (8 * sizeof(Index) - 1);
    first = lesser(entries.first_column, kFirstNegative);
    count = lesser(entries.width, kFirstNegative - first);
  }
};

// Copies windows out of CSR matrices, whose values are the stored ones.
struct CsrProblem : SliceProblem {
  BatchedIntegers indices, pointers;
  int64_t slots;  // The length of one matrix's indices.

  int64_t mean_entries() const { return slots / greater<int64_t>(windows.rows, 1); }

  // Pointers are clamped to the slots, and so may be anything.
  template <class Value>
  JAXOPS_SHARED Entries<Value> entries(Origin origin, Interval part) const {
    const Interval taken = windows.inside(origin.column, part);
    if (!windows.has_row(origin.row) || taken.size() == 0) return {};
    const Integers bounds = pointers.item(origin.item) + origin.row;
    const int64_t begin = clamp<int64_t>(bounds[0], 0, slots), end = clamp(bounds[1], begin, slots);
    return {.columns = indices.item(origin.item) + begin,
            .values = values_of<Value>(origin.item) + begin,
            .count = end - begin,
            .first_column = static_cast<uint64_t>(origin.column + taken.begin),
            .width = static_cast<uint64_t>(taken.size()),
            .first_cell = taken.begin};
  }
};

}  // namespace jaxops
