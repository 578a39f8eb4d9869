// Writes an image's results. JAX could gather them, but its launches would take longer than a small NMS itself.
#pragma once

#include "boxes/nms_problem.h"

namespace jaxops {

// `kept` lists `count` candidates. `workers` share the loops among threads.
template <class Workers, class Real, class Score>
JAXOPS_SHARED void write_results(const Workers& workers, const NmsImage<Real, Score>& image, const int32_t* kept,
                                 int32_t count, const NmsResults& results, int64_t item) {
  const int64_t first = item * image.max_output;
  int32_t *classes = results.classes + first, *indices = results.indices + first;
  image.visit_scores([&]<class Stored>(const Stored* source) {
    Stored* scores = static_cast<Stored*>(results.scores) + first;
    workers.for_each(count, [&](int64_t i) {
      int32_t candidate = kept[i], label = image.class_of(candidate), row = image.row(candidate);
      scores[i] = source[candidate * image.score_stride], classes[i] = label, indices[i] = row;
    });
    workers.fill(scores + count, image.max_output - count, Stored{});
  });
  workers.fill(classes + count, image.max_output - count, -1);
  workers.fill(indices + count, image.max_output - count, -1);
  workers.fill(results.counts + item, 1, count);

  visit_floats<Real>(image.boxes, image.box_type, [&]<class Stored>(const Stored* source) {
    const int64_t width = image.box_stride;
    Stored* rows = static_cast<Stored*>(results.rows) + item * image.output_rows * width;
    workers.for_each_cell(count, width, [&](int64_t i, int64_t column) {
      rows[i * width + column] = source[image.box_row_start(kept[i]) + column];
    });
    Stored padding;
    __builtin_memcpy(&padding, &image.padding_bits, sizeof(padding));
    workers.fill(rows + count * width, (image.output_rows - count) * width, padding);
  });
}

}  // namespace jaxops
