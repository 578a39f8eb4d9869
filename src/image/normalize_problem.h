// A call of the normalization kernel. jaxops/_image/affine.py describes the operands.
#pragma once

#include "image/normalizer.h"

namespace jaxops {

struct NormalizeProblem {
  int64_t images, pixels, channels;
  Batched source;
  PerChannel mean, std;
  void* result;
  StoredType source_type, result_type;
  bool planar_source, planar_result;  // Whether the channels come first.
  bool divide_by_255;

  // Whether the batch can be read as one array that has one set of statistics.
  bool is_uniform() const { return source.is_dense(images) && mean.values.is_shared() && std.values.is_shared(); }
};

}  // namespace jaxops
