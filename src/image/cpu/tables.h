// The Taps of every image of a call. Images with the same geometry share them.
#pragma once

#include <memory>

#include "cpu/isa.h"
#include "cpu/parallel.h"
#include "image/resample_problem.h"

namespace jaxops::cpu::JAXOPS_ISA {

template <class Real>
class Tables {
 public:
  Tables(const ResampleProblem& problem, const Threads& threads)
      : problem_(problem),
        shared_(problem.source_region.is_shared() && problem.result_region.is_shared() && problem.flip.is_shared()),
        bytes_(problem.table_bytes<Real>()),
        memory_(new char[bytes_ * (shared_ ? 1 : problem.images)]) {
    auto alone = [](double total) { return total; };
    parallel_for(threads, shared_ ? 2 : 2 * problem.images, kBytesPerTask / bytes_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        auto tabulate = [&](const Scaling& scaling) {
          Taps<Real> taps = lay_out(i / 2, Axis(i % 2), scaling);
          for (int32_t pixel = taps.result.first; pixel < taps.result.end(); ++pixel) {
            taps.tabulate(scaling, pixel - taps.origin, 1, 0, 1, alone);
          }
        };
        Scaling scaling = problem.scaling(i / 2, Axis(i % 2));
        if (scaling.adjoint) tabulate(scaling.forward());
        tabulate(scaling);
      }
    });
    for (Axis axis : {kX, kY}) of_first_[axis] = lay_out(0, axis, problem.scaling(0, axis));
  }

  Taps<Real> of(int64_t image, Axis axis) const {
    return shared_ ? of_first_[axis] : lay_out(image, axis, problem_.scaling(image, axis));
  }

 private:
  static constexpr int64_t kBytesPerTask = 1 << 15;

  Taps<Real> lay_out(int64_t image, Axis axis, const Scaling& scaling) const {
    return problem_.taps<Real>(memory_.get() + (shared_ ? 0 : image * bytes_), axis, scaling, WeightOrder::kByPixel);
  }

  const ResampleProblem& problem_;
  bool shared_;
  int64_t bytes_;
  std::unique_ptr<char[]> memory_;
  Taps<Real> of_first_[2];
};

}  // namespace jaxops::cpu::JAXOPS_ISA
