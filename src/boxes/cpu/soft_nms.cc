// Soft-NMS on CPU. Scores only fall, so a group of candidates need not see the kept boxes until its last known best
// score is the highest. It then catches up with all of them at once, in registers.
#include <algorithm>
#include <cmath>
#include <vector>

#include "boxes/cpu/kernels.h"
#include "boxes/cpu/loops.h"
#include "boxes/nms_results.h"
#include "cpu/simd.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

// exp(-x) for x >= 0. It is exactly 1 at 0, and 0 where it would be subnormal.
inline Vector<float> negative_exp(Vector<float> x) {
  const Vector<int32_t> halvings = __builtin_convertvector(lesser(x, splat(88.f)) * 1.442695f + 0.5f, Vector<int32_t>);
  const Vector<float> whole = __builtin_convertvector(halvings, Vector<float>);
  const Vector<float> rest = (whole * 0.693359375f - x) - whole * 2.1219444e-4f;  // ln 2, in two parts.
  Vector<float> series = splat(1 / 5040.f);
  for (float term : {1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 0.5f, 1.f, 1.f}) series = series * rest + term;
  return halvings < 127 ? series * Vector<float>((127 - halvings) << 23) : 0;
}

inline Vector<double> negative_exp(Vector<double> x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = std::exp(-x[i]);
  return x;
}

// Runs on one image after another, so that small ones share their allocations.
template <class Real>
class SoftSelection {
 public:
  // Writes the decayed scores, and returns the kept candidates.
  const std::vector<int32_t>& run(const NmsImage<Real, Real>& image, Decay<Real> decay, Real* decayed) {
    load(image, decay);
    kept_.clear(), decaying_.clear();
    while (!queue_.empty() && std::ssize(kept_) < image.max_output) {
      std::pop_heap(queue_.begin(), queue_.end());
      Claim& claim = queue_.back();
      Group& group = groups_[claim.group];
      if (group.seen == std::ssize(decaying_)) {
        decayed[kept_.size()] = claim.score;
        keep(group, claim.lane);
      }
      catch_up(group, decay);
      claim = best_of(claim.group);
      claim.score > decay.floor ? std::push_heap(queue_.begin(), queue_.end()) : queue_.pop_back();
    }
    return kept_;
  }

 private:
  using Reals = Vector<Real>;
  using Label = std::make_signed_t<BitsOf<Real>>;

  struct Group {
    Box<Reals> boxes;
    Vector<Label> labels;
    Reals scores;    // At the start, and 0 once kept.
    Reals exposure;  // The sum of the squared IoUs with the first `seen` of `decaying_`.
    Reals current;
    int32_t candidates[kLanes<Real>];
    int32_t seen;
  };

  struct Kept {
    Box<Real> box;
    Label label;
  };

  // A group's best score when it last caught up. Groups are in the order of their candidates.
  struct Claim {
    Real score;
    int32_t group, lane;

    bool operator<(const Claim& other) const {
      return score != other.score ? score < other.score : group > other.group;
    }
  };

  void load(const NmsImage<Real, Real>& image, Decay<Real> decay) {
    groups_.clear(), queue_.clear();
    int lane = 0;
    for (int32_t i = 0; i < image.candidates; ++i) {
      const Real score = initial_score(image, decay, i);
      if (score == 0) continue;
      if (lane == 0) groups_.emplace_back();
      Group& group = groups_.back();
      const Box<Real> box = prepared(image.box(i));
      group.boxes.x1[lane] = box.x1, group.boxes.y1[lane] = box.y1;
      group.boxes.x2[lane] = box.x2, group.boxes.y2[lane] = box.y2;
      group.labels[lane] = image.label(i), group.candidates[lane] = i;
      group.current[lane] = group.scores[lane] = score;
      lane = (lane + 1) % kLanes<Real>;
    }
    for (int32_t i = 0; i < std::ssize(groups_); ++i) queue_.push_back(best_of(i));
    std::make_heap(queue_.begin(), queue_.end());
  }

  void keep(Group& group, int lane) {
    const Box<Real> box{group.boxes.x1[lane], group.boxes.y1[lane], group.boxes.x2[lane], group.boxes.y2[lane]};
    if (!is_inert(box)) decaying_.push_back({box, group.labels[lane]});
    kept_.push_back(group.candidates[lane]);
    group.scores[lane] = 0;
  }

  void catch_up(Group& group, Decay<Real> decay) const {
    const Box<Reals> boxes = group.boxes;
    Reals exposure = group.exposure;
    for (auto kept = decaying_.begin() + group.seen; kept != decaying_.end(); ++kept) {
      const Box<Real>& box = kept->box;
      const Reals overlap = iou(boxes, {splat(box.x1), splat(box.y1), splat(box.x2), splat(box.y2)});
      exposure = add_where_equal(exposure, overlap * overlap, group.labels, splat(kept->label));
    }
    group.exposure = exposure, group.seen = decaying_.size();
    const Reals current = group.scores * negative_exp(exposure * decay.rate);
    group.current = current >= kSmallestNormal<Real> ? current : 0;
  }

  Claim best_of(int32_t group) const {
    const Reals current = groups_[group].current;
    const Real best = fold_lanes(current, [](Reals a, Reals b) { return greater_or_second(a, b); });
    return {best, group, __builtin_ctz(~greater_lanes(splat(best), current))};
  }

  std::vector<Group> groups_;
  std::vector<Claim> queue_;
  std::vector<Kept> decaying_;  // The kept boxes that are not inert.
  std::vector<int32_t> kept_;
};

}  // namespace

void soft_nms(const SoftNmsProblem& problem, const Threads& threads) {
  const NmsLayout& layout = problem.layout;
  // In nanoseconds, roughly.
  const int64_t image_cost = 500 + int64_t{layout.candidates} * (10 + layout.max_output / 16);
  visit_compute_type(layout.box_type, [&]<class Real>(Real) {
    parallel_for(threads, problem.images, 40'000 / image_cost, [&](int64_t begin, int64_t end) {
      SoftSelection<Real> selection;
      for (int64_t i = begin; i < end; ++i) {
        const auto image = NmsImage<Real, Real>::of(problem, i);
        Real* decayed = static_cast<Real*>(problem.decayed) + i * layout.max_output;
        const std::vector<int32_t>& kept = selection.run(image, Decay<Real>::of(problem, i), decayed);
        std::fill(decayed + kept.size(), decayed + layout.max_output, 0);
        write_results(Loops{Threads{}}, image, kept.data(), kept.size(), problem.results, i);
      }
    });
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
