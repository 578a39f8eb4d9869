// The scratch memory of one image.
#pragma once

#include <stdexcept>

#include "boxes/cells.h"
#include "boxes/nms_problem.h"
#include "cuda/team.cuh"

namespace jaxops::cuda {

inline constexpr int kBinBits = 12, kBins = 1 << kBinBits;
inline constexpr int kHistograms = 3;     // One to read, one to fill and one to clear, with one barrier a pass.
inline constexpr int kSortWhole = 4096;   // Up to this many candidates are sorted without selecting first.
inline constexpr int kListAlways = 2048;  // Up to this many kept boxes never get a spatial index.
inline constexpr int kBoxesPerBucket = 2;

template <class Real>
struct Entry {
  Box<Real> box;
  int32_t label;
};

template <class Real>
struct Entries {
  TeamArray<Box<Real>> boxes;
  TeamArray<int32_t> labels;

  __device__ Entry<Real> get(int i) const { return {boxes[i], labels[i]}; }
  __device__ void set(int i, const Entry<Real>& entry) const { boxes[i] = entry.box, labels[i] = entry.label; }
};

// What is known of 32 consecutive candidates, a bit each.
struct alignas(8) Verdicts {
  uint32_t decided, kept;
};

struct alignas(8) Bucket {
  uint32_t start, size;
};

template <class Real, class Score>
struct Workspace {
  using Key = typename Order<Score>::Key;

  int capacity;  // Candidates in a batch.
  TeamArray<uint32_t> arrivals, collected, histograms;
  TeamArray<Key> keys, spare_keys;
  Entries<Real> ranked, kept;
  TeamArray<int32_t> ranked_indices, kept_indices;
  TeamArray<Verdicts> verdicts;
  // The spatial index.
  TeamArray<uint32_t> level_sizes, filed;
  TeamArray<Bucket> buckets;
  Entries<Real> members;

  // Python sets the budget (_cuda_scratch in select.py), and exported programs keep theirs: the layout must go on
  // fitting in kFixedBytes plus kBytesPerCandidate for each candidate of a batch.
  static constexpr int64_t kFixedBytes = 512, kBytesPerCandidate = 32 * sizeof(Score);

  static Workspace within(Scratch scratch, const NmsLayout& layout) {
    Workspace space{};
    Carving carving(scratch);
    auto take = [&](auto& array, int64_t count) { carving.place(array, count); };
    auto take_entries = [&](Entries<Real>& entries, int64_t count) {
      take(entries.boxes, count), take(entries.labels, count);
    };
    int64_t capacity = space.capacity =
        lesser<int64_t>(layout.candidates, (scratch.bytes - kFixedBytes) / kBytesPerCandidate);
    int64_t kept = lesser(layout.max_output, layout.top_k);
    take(space.arrivals, 32), take(space.collected, 1);  // A cache line apart.
    take(space.keys, capacity), take(space.spare_keys, capacity);
    take_entries(space.ranked, capacity), take_entries(space.kept, kept);
    take(space.ranked_indices, capacity), take(space.kept_indices, kept);
    take(space.verdicts, ceil_div<int64_t>(capacity, kWarpSize));
    if (layout.candidates > kSortWhole) take(space.histograms, kHistograms * kBins);
    if (kept > kListAlways) {
      take(space.level_sizes, kLevels), take(space.filed, 1);
      take(space.buckets, (kept + capacity) / kBoxesPerBucket + kLevels), take_entries(space.members, kept + capacity);
    }
    if (capacity < lesser(layout.candidates, kSortWhole)) {
      throw std::invalid_argument("the scratch buffer of NMS is too small");
    }
    return space;
  }
};

}  // namespace jaxops::cuda
