// What a Soft-NMS kernel is given: NMS's operands, with sigma in the place of the IoU threshold.
#pragma once

#include "boxes/nms_problem.h"

namespace jaxops {

struct SoftNmsProblem : NmsProblem {
  void* decayed;  // (images, max_output), in the type that both boxes and scores compute in.
};

// A score decays by exp(-rate * iou^2), and is a candidate while it is above `floor`.
template <class Real>
struct Decay {
  Real rate, floor;

  // A sigma of 0 or less removes whatever overlaps, and NaN nothing. A NaN threshold leaves no candidate.
  static JAXOPS_SHARED Decay of(const NmsProblem& problem, int64_t image) {
    const Real sigma = *problem.iou_threshold.item<Real>(image), threshold = *problem.score_threshold.item<Real>(image);
    return {sigma == sigma ? 1 / greater(sigma, kSmallestNormal<Real>) : 0,
            threshold == threshold ? positive(threshold) : kInfinity<Real>};
  }
};

// The score of a candidate, or 0 if it takes no part.
template <class Real>
JAXOPS_SHARED Real initial_score(const NmsImage<Real, Real>& image, Decay<Real> decay, int32_t candidate) {
  const Real score = image.visit_scores([&](auto* scores) { return positive(widen(scores[candidate])); });
  return score > decay.floor && image.is_valid(candidate) ? score : 0;
}

}  // namespace jaxops
