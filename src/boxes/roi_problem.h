// What an RoI align kernel is given. jaxops/_boxes/roi.py describes the operands.
#pragma once

#include <cstdint>

#include "boxes/geometry.h"
#include "common/batched.h"
#include "common/pixels.h"

namespace jaxops {

// Held in both types, as a GPU is slow to convert it.
struct Number {
  float narrow;
  double wide;

  Number() = default;
  Number(double value) : narrow(value), wide(value) {}

  template <class Real>
  JAXOPS_SHARED Real as() const {
    if constexpr (std::is_same_v<Real, float>) {
      return narrow;
    } else {
      return wide;
    }
  }
};

struct RoiLevel {
  Batched features;  // The adjoint writes them.
  int32_t height, width;
  Number scale;
  Number least_area;  // Of the boxes that read this level or a later one.

  JAXOPS_SHARED int64_t cells() const { return int64_t{height} * width; }
};

// In elements, within one feature map or within one box's bins.
struct RoiStrides {
  int64_t cell, channel;
};

struct RoiProblem {
  static constexpr int kMaxLevels = 8;

  int64_t items, channels;
  int32_t boxes_per_item, rows, columns;  // A box has rows x columns bins, and an item fewer than 2^31.
  int32_t sampling_ratio;                 // 0 adapts to each box.
  bool aligned, channels_first, adjoint;
  StoredType type;
  Batched boxes;  // In the type that `type` computes in.
  void* pooled;   // For the whole batch. The adjoint reads it.
  int level_count;
  RoiLevel levels[kMaxLevels];

  JAXOPS_SHARED int32_t bins_per_box() const { return rows * columns; }
  JAXOPS_SHARED int32_t bins_per_item() const { return boxes_per_item * bins_per_box(); }

  int64_t cells_per_item() const {
    int64_t cells = 0;
    for (int i = 0; i < level_count; ++i) cells += levels[i].cells();
    return cells;
  }

  JAXOPS_SHARED RoiStrides strides(int64_t cells) const {
    return channels_first ? RoiStrides{1, cells} : RoiStrides{channels, 1};
  }

  template <class Real>
  JAXOPS_SHARED const Box<Real>* boxes_of(int64_t item) const {
    return boxes.item<Box<Real>>(item);
  }

  template <class Pixel>
  JAXOPS_SHARED Pixel* features(int level, int64_t item) const {
    return const_cast<Pixel*>(levels[level].features.item<Pixel>(item));
  }

  template <class Pixel>
  JAXOPS_SHARED Pixel* bins(int64_t item, int32_t box) const {
    return static_cast<Pixel*>(pooled) + (item * boxes_per_item + box) * bins_per_box() * channels;
  }
};

// Calls `visit` with values of the type that the features have, and of the type that they compute in.
template <class Visit>
void visit_roi_types(const RoiProblem& problem, Visit visit) {
  if (problem.type == StoredType::kFloat64) return visit(double{}, double{});
  visit_float<float>(problem.type, [&](auto pixel) { visit(pixel, float{}); });
}

}  // namespace jaxops
