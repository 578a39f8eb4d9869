// The spatial index of kept boxes. Each bucket is a range of one array, with room for every box that may yet enter it.
#pragma once

#include "boxes/cuda/workspace.cuh"

namespace jaxops::cuda {

// Lives in shared memory.
template <class Real, class Score>
struct BoxIndex {
  using Space = Workspace<Real, Score>;

  LevelTable tables[kLevels];
  int lowest_level, highest_level;

  static __device__ Cells<Real> cells(const OverlapRule<Real>& rule) { return {rule, 4}; }

  // Files the `kept` boxes so far, and makes room for those ranked from `begin` to `end`.
  __device__ void build(Team& team, const Space& space, const OverlapRule<Real>& rule, int kept, int begin, int end) {
    int count = kept + end - begin, bucket_count = count / kBoxesPerBucket + kLevels;
    auto for_each_box = [&](int first_count, auto use) {
      team.for_each(first_count, [&](int i) {
        Entry<Real> entry = i < kept ? space.kept.get(i) : space.ranked.get(begin + i - kept);
        if (!is_inert(entry.box)) use(entry);
      });
    };
    team.fill(space.level_sizes.get(), kLevels, 0u);
    team.fill(space.filed.get(), 1, 0u);
    team.fill(space.buckets.get(), bucket_count, Bucket{});
    if (threadIdx.x < kLevels) tables[threadIdx.x].count = 0;
    team.sync();

    for_each_box(count, [&](const Entry<Real>& entry) { atomicAdd(&tables[Cells<Real>::level(entry.box)].count, 1); });
    __syncthreads();
    if (threadIdx.x < kLevels && tables[threadIdx.x].count) {
      atomicAdd(&space.level_sizes[threadIdx.x], tables[threadIdx.x].count);
    }
    team.sync();

    if (warp() == 0) lay_out_levels(space.level_sizes.get());
    __syncthreads();
    for_each_box(count, [&](const Entry<Real>& entry) { atomicAdd(&bucket(space, rule, entry).size, 1); });
    team.sync();

    for (int i = team.thread(); i - lane() < bucket_count; i += team.threads()) {
      uint32_t start = warp_claim(space.filed.get(), i < bucket_count ? space.buckets[i].size : 0);
      if (i < bucket_count) space.buckets[i] = {start, 0};
    }
    team.sync();

    for_each_box(kept, [&](const Entry<Real>& entry) { add(space, rule, entry); });
    team.sync();
  }

  // The box must not be inert. No thread may search until the next barrier.
  __device__ void add(const Space& space, const OverlapRule<Real>& rule, const Entry<Real>& entry) const {
    Bucket& home = bucket(space, rule, entry);
    space.members.set(home.start + atomicAdd(&home.size, 1), entry);
  }

  // A whole warp searches for one box.
  __device__ bool has_remover(const Space& space, const OverlapRule<Real>& rule, const Entry<Real>& entry) const {
    if (is_inert(entry.box)) return false;
    Cells<Real> grid = cells(rule);
    int last_level = lesser(grid.last_level(entry.box), highest_level);
    for (int level = greater(grid.first_level(entry.box), lowest_level); level <= last_level; ++level) {
      LevelTable table = tables[level];
      CellRange range = grid.near(entry.box, entry.label, level);
      bool everywhere = range.covers(table);
      uint32_t count = everywhere ? table.count : range.columns * range.rows;
      for (uint32_t i = lane(); i - lane() < count; i += kWarpSize) {
        uint32_t at = everywhere ? table.first + i : table.bucket(range.hash(i % range.columns, i / range.columns));
        if (search(space, rule, i < count ? space.buckets[at] : Bucket{}, entry)) return true;
      }
    }
    return false;
  }

 private:
  __device__ Bucket& bucket(const Space& space, const OverlapRule<Real>& rule, const Entry<Real>& entry) const {
    return space.buckets[tables[Cells<Real>::level(entry.box)].bucket(cells(rule).home(entry.box, entry.label))];
  }

  __device__ void lay_out_levels(const uint32_t* level_sizes) {
    uint32_t total = 0;
    int lowest = kLevels, highest = 0;
    for (int level = lane(); level < kLevels; level += kWarpSize) {
      uint32_t count = ceil_div<uint32_t>(level_sizes[level], kBoxesPerBucket);
      tables[level] = {total + cg::exclusive_scan(this_warp(), count), count};
      total += warp_sum(count);
      if (count) lowest = lesser(lowest, level), highest = level;
    }
    lowest = cg::reduce(this_warp(), lowest, cg::less<int>());
    highest = cg::reduce(this_warp(), highest, cg::greater<int>());
    if (lane() == 0) lowest_level = lowest, highest_level = highest;
  }

  // Each lane brings a bucket. Their members are dealt out evenly, however the sizes differ.
  static __device__ bool search(const Space& space, const OverlapRule<Real>& rule, Bucket mine,
                                const Entry<Real>& entry) {
    uint32_t end = cg::inclusive_scan(this_warp(), mine.size), total = __shfl_sync(kAllLanes, end, kWarpSize - 1);
    for (uint32_t i = lane(); i - lane() < total; i += kWarpSize) {
      int owner = 0;
      for (int step = kWarpSize / 2; step; step /= 2)
        owner += __shfl_sync(kAllLanes, end, owner + step - 1) <= i ? step : 0;
      uint32_t slot = __shfl_sync(kAllLanes, mine.start + mine.size - end, owner) + i;
      Entry<Real> member = i < total ? space.members.get(slot) : Entry<Real>{};
      if (__any_sync(kAllLanes, (member.label == entry.label) & rule.removes(member.box, entry.box))) return true;
    }
    return false;
  }
};

}  // namespace jaxops::cuda
