#pragma once

#include "cpu/isa.h"
#include "cpu/parallel.h"
#include "image/normalize_problem.h"
#include "image/resample_problem.h"

namespace jaxops::cpu {

// If not null, it stands in for a source: it writes pixels to `block`, in the type that the kernel computes in. They
// count through the whole batch. As much room again follows them, for its own use.
using ReadBlock = std::function<void(int64_t first, int64_t pixels, void* block)>;

JAXOPS_DECLARE_KERNEL(void normalize(const NormalizeProblem& problem, const Threads& threads, const ReadBlock& read))
JAXOPS_DECLARE_KERNEL(void resample(const ResampleProblem& problem, const Threads& threads))
JAXOPS_DECLARE_KERNEL(void resample_nearest(const ResampleProblem& problem, const Threads& threads))  // No adjoint.

}  // namespace jaxops::cpu
