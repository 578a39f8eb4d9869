// A word is 32 consecutive candidates, so that any subset of them is one bit mask.
#pragma once

#include "boxes/cuda/workspace.cuh"

namespace jaxops::cuda {

// Tells which of a word's candidates a box would remove. Lives in shared memory.
//
// Two cores overlap if each of four edges of one reaches the facing edge of the other. With the word's edges sorted,
// four binary searches make that test for all 32 candidates, and only the few that pass need the exact one.
template <class Real>
struct Word {
  static constexpr int kEdges = 4;

  Box<Real> boxes[kWarpSize];
  int32_t labels[kWarpSize];
  Real edges[kEdges][kWarpSize];             // Ascending; negated for the low sides.
  uint32_t reaching[kEdges][kWarpSize + 1];  // The candidates whose edge is at least this one.

  // Every warp of the block brings the same candidates, one a lane. A barrier must follow.
  __device__ void set(const OverlapRule<Real>& rule, const Entry<Real>& entry) {
    if (warp() == 0) boxes[lane()] = entry.box, labels[lane()] = entry.label;
    if (threadIdx.x < kEdges) reaching[threadIdx.x][kWarpSize] = 0;
    Box<Real> core = rule.core(entry.box);
    Real own[kEdges] = {core.x2, core.y2, -core.x1, -core.y1};
    JAXOPS_ROLLED
    for (int source = warp(); source < kWarpSize; source += block_warps()) {
      for (int side = 0; side < kEdges; ++side) {
        Real edge = __shfl_sync(kAllLanes, own[side], source);
        uint32_t less = __ballot_sync(kAllLanes, own[side] < edge), equal = __ballot_sync(kAllLanes, own[side] == edge);
        int place = __popc(less | (equal & lanes_before()));
        if (lane() == source) edges[side][place] = edge, reaching[side][place] = ~less;
      }
    }
  }

  __device__ Entry<Real> get(int i) const { return {boxes[i], labels[i]}; }

  // Those of the candidates `among` that `other` overlaps by more than the threshold.
  __device__ uint32_t victims(const OverlapRule<Real>& rule, const Entry<Real>& other, uint32_t among) const {
    Box<Real> core = rule.core(other.box);
    Real facing[kEdges] = {core.x1, core.y1, -core.x2, -core.y2};
    uint32_t near = is_inert(other.box) ? 0 : among, found = 0;
    for (int side = 0; side < kEdges; ++side) near &= reaching[side][count_less(edges[side], facing[side])];
    for (; near; near &= near - 1) {
      int i = __ffs(near) - 1;
      if ((labels[i] == other.label) & rule.removes(boxes[i], other.box)) found |= 1u << i;
    }
    return found;
  }
};

}  // namespace jaxops::cuda
