// A call of the resampling kernel. jaxops/_image/resample.py describes the operands.
#pragma once

#include "image/normalizer.h"
#include "image/taps.h"

namespace jaxops {

// Also the order of a region's coordinates.
enum Axis { kX, kY };

struct ResampleProblem {
  int64_t images;
  int32_t source_size[2], result_size[2], channels;
  Batched source, source_region, result_region, flip;
  PerChannel fill, mean, std;
  void* result;
  Filter filter;
  bool antialias, adjoint, planar_result, divide_by_255;
  // If not 0, the call only copies the nearest pixels, of this many bytes each, and the types mean nothing.
  int64_t copied_bytes;
  StoredType source_type, result_type;

  // If either region is empty, so are all the intervals.
  JAXOPS_SHARED Scaling scaling(int64_t image, Axis axis) const {
    const int32_t *from = source_region.item<int32_t>(image), *to = result_region.item<int32_t>(image);
    auto clip = [](const int32_t* corners, int axis, int32_t size) {
      int32_t first = clamp(corners[axis], 0, size);
      return Interval{first, clamp(corners[axis + 2], first, size) - first};
    };
    Interval read[] = {clip(from, kX, source_size[kX]), clip(from, kY, source_size[kY])};
    Interval written[] = {clip(to, kX, result_size[kX]), clip(to, kY, result_size[kY])};
    if (!read[kX].count || !read[kY].count || !written[kX].count || !written[kY].count) return {};
    if (axis == kY) return {read[kY], written[kY], filter, antialias, false, adjoint};
    return {read[kX], written[kX], filter, antialias, *flip.item<uint8_t>(image) != 0, adjoint};
  }

  // The memory for one image's Taps on both axes.
  template <class Real>
  JAXOPS_SHARED int64_t table_bytes() const {
    return Taps<Real>::bytes(filter, longer_side(kX)) + Taps<Real>::bytes(filter, longer_side(kY));
  }

  // One axis's Taps in that memory.
  template <class Real>
  JAXOPS_SHARED Taps<Real> taps(char* memory, Axis axis, const Scaling& scaling, WeightOrder order) const {
    if (axis == kY) memory += Taps<Real>::bytes(filter, longer_side(kX));
    return Taps<Real>::within(memory, longer_side(axis), scaling, order);
  }

 private:
  JAXOPS_SHARED int32_t longer_side(Axis axis) const {
    return axis == kX ? greater(source_size[kX], result_size[kX]) : greater(source_size[kY], result_size[kY]);
  }
};

}  // namespace jaxops
