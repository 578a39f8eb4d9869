// What the pooling kernels are asked to do. Every array is dense, with its channels last or just one.
#pragma once

#include <cstdint>
#include <type_traits>

#include "common/pixels.h"
#include "common/visit.h"
#include "pooling/axis.h"

namespace jaxops {

// The values are those of Task in jaxops/_pooling/pool.py.
enum class Task {
  kMax,
  kArgMax,  // Also writes each maximum's code: the number of its tap, with the first axis counting fastest.
  kAverage,
  kSpread,   // The adjoint of kAverage.
  kScatter,  // Adds each window's value to the cell that its code names.
};

JAXOPS_SHARED constexpr bool is_adjoint(Task task) { return task == Task::kSpread || task == Task::kScatter; }
JAXOPS_SHARED constexpr bool is_maximum(Task task) { return task == Task::kMax || task == Task::kArgMax; }
JAXOPS_SHARED constexpr bool has_codes(Task task) { return task == Task::kArgMax || task == Task::kScatter; }

// A window of more taps than this has a single axis, and codes of four bytes instead of one.
inline constexpr int32_t kMaxShortTaps = 255;

// For a window whose maximum a ReLU cuts off.
template <class Code>
inline constexpr Code kNoCode = static_cast<Code>(-1);

struct PoolProblem {
  Task task;
  int64_t planes, channels;
  int rank;      // At least 1.
  Axis axes[3];  // The first 3 - rank have one cell.
  const void* source;
  void* result;
  void* codes;
  StoredType source_type, result_type;  // They differ only for an average between float32 and a half type.
  bool wide_codes, relu;

  JAXOPS_SHARED int64_t cells() const { return int64_t{axes[0].cells} * axes[1].cells * axes[2].cells; }
  JAXOPS_SHARED int64_t windows() const { return int64_t{axes[0].windows} * axes[1].windows * axes[2].windows; }
  double taps() const { return 1.0 * axes[0].taps * axes[1].taps * axes[2].taps; }  // It may pass 2^63.

  // Where the first axis's windows lie end to end, it can be cut into planes at any of them. This gives each plane at
  // most `wanted` of them, unless no number near that divides them all.
  PoolProblem regrouped(int32_t wanted) const {
    PoolProblem problem = *this;
    Axis& axis = problem.axes[3 - rank];
    const int64_t all = planes * axis.windows;
    int32_t windows = lesser<int64_t>(wanted, all);
    while (axis.is_end_to_end() && all % windows && windows > wanted / 8) --windows;
    if (!axis.is_end_to_end() || all % windows) return problem;
    problem.planes = all / windows;
    axis = Axis::end_to_end(windows, axis.taps);
    return problem;
  }

  // What a tap along an axis adds to a code.
  int32_t code_step(int axis) const { return (axis > 0 ? axes[0].taps : 1) * (axis > 1 ? axes[1].taps : 1); }
};

// Whether a value later in the window replaces the maximum so far.
template <class Value>
JAXOPS_SHARED bool beats(Value later, Value best) {
  return !(later <= best) && best == best;
}

template <Task kTask, class Real>
inline constexpr Real kNeutral = is_maximum(kTask) ? -kInfinity<Real> : 0;

template <class Pixel>
using RealOf = std::conditional_t<std::is_same_v<Pixel, double>, double, float>;

// Calls `visit` with a value of the C++ type for `type`. Only a maximum takes bytes.
template <Task kTask, class Visit>
void visit_pooled(StoredType type, Visit visit) {
  if constexpr (is_maximum(kTask)) {
    if (type == StoredType::kUint8) return visit(uint8_t{});
    if (type == StoredType::kInt8) return visit(int8_t{});
  }
  visit_float<double>(type, visit);
}

// Writes each value at its index among zeros, and the last of those that share one. The adjoint reads them back.
struct UnpoolProblem {
  int64_t planes, channels;
  int32_t values, cells;  // Of one channel of a plane.
  const void* source;
  const int32_t* indices;
  void* result;
  int value_bytes;
  bool adjoint;
};

}  // namespace jaxops
