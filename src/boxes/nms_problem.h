// What an NMS kernel is given. jaxops/_boxes/select.py describes the operands.
#pragma once

#include <cstdint>

#include "boxes/geometry.h"
#include "boxes/order.h"
#include "common/batched.h"
#include "common/pixels.h"

namespace jaxops {

// How to read any one image. A candidate is one score: candidate i is score i % scores_per_row of row
// i / scores_per_row. Strides and columns count elements.
struct NmsLayout {
  int32_t candidates, scores_per_row;
  int32_t top_k, max_output;  // top_k is at most `candidates`.
  int32_t output_rows;        // At least max_output.
  uint64_t padding_bits;      // Of each element of the rows after the kept ones.
  StoredType box_type, score_type;
  int64_t box_stride, box_column, score_stride, score_column;
  bool box_per_candidate;  // Otherwise one a row.
  bool class_agnostic;
};

// For the whole batch.
struct NmsResults {
  void* rows;                  // (images, output_rows, box_stride)
  void* scores;                // (images, max_output)
  int32_t *classes, *indices;  // (images, max_output)
  int32_t* counts;             // (images)
};

struct NmsProblem {
  NmsLayout layout;
  int64_t images;
  Batched boxes, scores, iou_threshold, score_threshold, classes, valid;
  NmsResults results;
};

template <class Real, class Score>
struct NmsImage : NmsLayout {
  const void* boxes;
  const void* scores;
  const int32_t* classes;
  const bool* valid;
  OverlapRule<Real> rule;
  typename Order<Score>::Range eligible;

  static JAXOPS_SHARED NmsImage of(const NmsProblem& problem, int64_t image) {
    return {problem.layout,
            problem.boxes.item(image),
            problem.scores.item(image),
            problem.classes.item<int32_t>(image),
            problem.valid.item<bool>(image),
            OverlapRule<Real>::above(*problem.iou_threshold.item<Real>(image)),
            Order<Score>::above(*problem.score_threshold.item<Score>(image))};
  }

  JAXOPS_SHARED int32_t row(int32_t candidate) const {
    return scores_per_row > 1 ? candidate / scores_per_row : candidate;
  }

  JAXOPS_SHARED bool is_valid(int32_t candidate) const { return !valid || valid[row(candidate)]; }

  JAXOPS_SHARED int32_t class_of(int32_t candidate) const {
    return classes ? classes[row(candidate)] : candidate - row(candidate) * scores_per_row;
  }

  // Only candidates with equal labels remove each other.
  JAXOPS_SHARED int32_t label(int32_t candidate) const { return class_agnostic ? 0 : class_of(candidate); }

  JAXOPS_SHARED int64_t box_row_start(int32_t candidate) const {
    return (box_per_candidate ? candidate : row(candidate)) * box_stride;
  }

  JAXOPS_SHARED Box<Real> box(int32_t candidate) const {
    int64_t at = box_row_start(candidate) + box_column;
    return visit_floats<Real>(boxes, box_type, [at](auto* data) {
      return Box<Real>{widen(data[at]), widen(data[at + 1]), widen(data[at + 2]), widen(data[at + 3])};
    });
  }

  // Calls `visit` with a typed pointer to the first score. The rest follow at intervals of score_stride.
  template <class Visit>
  JAXOPS_SHARED auto visit_scores(Visit visit) const {
    return visit_floats<Score>(scores, score_type, [&](auto* data) { return visit(data + score_column); });
  }
};

// Calls `visit` with values of the types that boxes and scores compute in. Boxes never have the wider one.
template <class Visit>
void visit_nms_types(const NmsLayout& layout, Visit visit) {
  if (layout.box_type == StoredType::kFloat64) return visit(double{}, double{});
  visit_compute_type(layout.score_type, [&](auto score) { visit(float{}, score); });
}

}  // namespace jaxops
