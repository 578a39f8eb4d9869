// Hands out an image's candidates in order, a batch at a time, so that those never reached are never sorted.
#pragma once

#include <cuda/std/bit>

#include "boxes/cuda/workspace.cuh"
#include "cuda/team_sort.cuh"

namespace jaxops::cuda {

inline constexpr int kScoresPerVisit = 8;

struct alignas(16) RankingShared {
  int counts[kBins];
  int warp_totals[kWarpSize];
  int bin, before_bin, through_bin;
};

template <class Real, class Score>
class Ranking {
 public:
  using Key = typename Order<Score>::Key;
  using Range = typename Order<Score>::Range;

  // Selecting and sorting take turns in it.
  static size_t shared_bytes(const NmsLayout& layout, int warps) {
    return greater(layout.candidates > kSortWhole ? sizeof(RankingShared) : 0, warps * sizeof(SortRow<Key>));
  }

  // A barrier must follow before the first batch.
  static __device__ void clear(const Workspace<Real, Score>& space) {
    Team::fill(space.collected.get(), 1, 0u);
    if (space.histograms.first) Team::fill(space.histograms.get(), kBins, 0u);
  }

  __device__ Ranking(const NmsImage<Real, Score>& image, const Workspace<Real, Score>& space, RankingShared& shared)
      : image_(image), space_(space), shared_(shared), first_(image.eligible.first) {}

  __device__ bool exhausted() const { return first_ > image_.eligible.last; }

  // Puts at least `wanted` more candidates in space.ranked, unless fewer are left, but no more than `most`.
  // Returns how many.
  __device__ int next_batch(Team& team, int wanted, int most) {
    uint64_t visits = promising_;
    Range batch{first_, select_last(team, wanted, visits)};
    first_ = batch.last + 1;
    scan(visits, batch, [&](const Score(&scores)[kScoresPerVisit], int start, uint32_t found) {
      uint32_t slot = warp_claim(space_.collected.get(), __popc(found)) - collected_;
      for (int i = 0; i < kScoresPerVisit; ++i) {
        if (found >> i & 1) space_.keys[slot++] = Order<Score>::key(scores[i], start + i);
      }
    });
    team.sync();
    int count = space_.collected[0] - collected_;
    collected_ += count;

    team.fill(space_.verdicts.get(), ceil_div(count, kWarpSize), Verdicts{});
    auto* rows = reinterpret_cast<SortRow<Key>*>(&shared_);
    team_sort(team, space_.keys.get(), space_.spare_keys.get(), count, rows, [&](int rank, Key key) {
      if (rank >= most) return;
      int32_t index = space_.ranked_indices[rank] = Order<Score>::index(key);
      space_.ranked.set(rank, {image_.rule.prepare(image_.box(index)), image_.label(index)});
    });
    team.sync();
    return lesser(count, most);
  }

 private:
  // Radix selection: narrows in on the wanted-th key until the keys up to the bound are few enough to sort.
  __device__ Key select_last(Team& team, int wanted, uint64_t& visits) {
    Key low = first_, last = image_.eligible.last;
    int sortable = lesser<int64_t>(int64_t{wanted} * 3 / 2 + 512, space_.capacity);
    if (image_.candidates <= greater(sortable, kSortWhole)) return last;
    for (int before_low = 0;;) {
      int shift = greater(0, bit_width(last - low) - kBinBits);
      const uint32_t* histogram = count_keys(team, visits, low, last, shift);
      if (low == first_ && last == image_.eligible.last) promising_ = visits;
      if (!find_bin(histogram, wanted - before_low)) return last;
      Key offset = Key(shared_.bin) << shift;
      last = low + lesser<Key>(offset | ((Key{1} << shift) - 1), last - low);
      if (before_low + shared_.through_bin <= sortable) return last;
      before_low += shared_.before_bin;
      low += offset;
    }
  }

  static __device__ int bit_width(Key key) {
    uint64_t high = key >> 32 >> 32;
    return high ? 64 + ::cuda::std::bit_width(high) : ::cuda::std::bit_width(static_cast<uint64_t>(key));
  }

  // The team's histogram of (key - low) >> shift, over the keys from `low` to `last`.
  __device__ const uint32_t* count_keys(Team& team, uint64_t& visits, Key low, Key last, int shift) {
    for (int i = 0; i < kBins >> block_bits(); ++i) shared_.counts[i * blockDim.x + threadIdx.x] = 0;
    __syncthreads();
    visits = scan(visits, {first_, last}, [&](const Score(&scores)[kScoresPerVisit], int start, uint32_t found) {
      for (int i = 0; i < kScoresPerVisit; ++i) {
        Key key = Order<Score>::key(scores[i], start + i);
        if ((found >> i & 1) && key >= low) atomicAdd(&shared_.counts[static_cast<int>((key - low) >> shift)], 1);
      }
    });
    __syncthreads();
    uint32_t* histogram = &space_.histograms[histogram_ * kBins];
    for (int i = 0; i < kBins >> block_bits(); ++i) {
      int bin = i * blockDim.x + threadIdx.x;
      if (int count = shared_.counts[bin]) atomicAdd(&histogram[bin], count);
    }
    histogram_ = (histogram_ + 1) % kHistograms;
    team.fill(&space_.histograms[histogram_ * kBins], kBins, 0u);
    team.sync();
    return histogram;
  }

  // Notes in shared memory the bin that holds the wanted-th key, if there are that many.
  __device__ bool find_bin(const uint32_t* histogram, int wanted) {
    int quads = kBins / 4 >> block_bits(), own = 0;
    const uint4* mine = reinterpret_cast<const uint4*>(histogram) + threadIdx.x * quads;
    for (int i = 0; i < quads; ++i) {
      uint4 quad = mine[i];
      own += quad.x + quad.y + quad.z + quad.w;
    }
    int through = cg::inclusive_scan(this_warp(), own);
    if (lane() == kWarpSize - 1) shared_.warp_totals[warp()] = through;
    __syncthreads();
    through += warp_sum(lane() < warp() ? shared_.warp_totals[lane()] : 0);
    int before = through - own;
    bool holds = before < wanted && wanted <= through;
    if (holds) {
      int bin = threadIdx.x * quads * 4;
      while (before + histogram[bin] < wanted) before += histogram[bin++];
      shared_.bin = bin, shared_.before_bin = before, shared_.through_bin = before + histogram[bin];
    }
    return __syncthreads_or(holds);
  }

  // Each thread visits its own share of the scores, eight at a time. Whole warps call use(scores, start, found), where
  // bit i of `found` says that candidate start + i is valid and in `range`.
  //
  // Visit number v is made only if bit v % 64 of `visits` is set. The result has the bits of the visits that found
  // something, so a later pass over a narrower range reads little of a large input again.
  template <class Use>
  __device__ uint64_t scan(uint64_t visits, Range range, Use use) const {
    const Score floor = Order<Score>::floor(range.last);
    const int stride = Team::threads() * kScoresPerVisit;
    uint64_t fruitful = 0;
    for (int base = Team::thread() * kScoresPerVisit; __any_sync(kAllLanes, base < image_.candidates);
         base += 64 * stride) {
      int left = ceil_div<uint32_t>(greater(image_.candidates - base, 0), stride);
      uint64_t due = left < 64 ? visits & ((uint64_t{1} << left) - 1) : visits;
      for (; __any_sync(kAllLanes, due != 0); due &= due - 1) {
        int start = base + (__ffsll(due) - 1) * stride;
        Score scores[kScoresPerVisit] = {};
        uint32_t found = 0;
        if (due) {
          load(start, scores);
          found = find(scores, start, range, floor);
        }
        if (found) fruitful |= due & -due;
        if (__any_sync(kAllLanes, found)) use(scores, start, found);
      }
    }
    return fruitful;
  }

  __device__ uint32_t find(const Score (&scores)[kScoresPerVisit], int start, Range range, Score floor) const {
    Score best = floor;
    for (Score score : scores) best = fmax(best, score);
    if (best == floor) return 0;
    uint32_t found = 0;
    for (int i = 0; i < kScoresPerVisit; ++i) found |= range.contains(Order<Score>::key(scores[i], start + i)) << i;
    if (image_.valid) {
      JAXOPS_ROLLED
      for (uint32_t left = found; left; left &= left - 1) {
        if (!image_.is_valid(start + __ffs(left) - 1)) found ^= left & -left;
      }
    }
    return found;
  }

  __device__ void load(int start, Score (&scores)[kScoresPerVisit]) const {
    image_.visit_scores([&]<class Stored>(const Stored* all) {
      struct alignas(16) Packed {
        Stored values[kScoresPerVisit];
      };
      int64_t stride = image_.score_stride;
      int size = image_.candidates - start;
      const Stored* source = all + start * stride;
      if (stride == 1 && size >= kScoresPerVisit && reinterpret_cast<uintptr_t>(source) % alignof(Packed) == 0) {
        Packed packed = *reinterpret_cast<const Packed*>(source);
        for (int i = 0; i < kScoresPerVisit; ++i) scores[i] = widen(packed.values[i]);
      } else {
        for (int i = 0; i < kScoresPerVisit; ++i) scores[i] = widen(source[lesser(i, size - 1) * stride]);
        for (int i = 0; i < kScoresPerVisit; ++i) scores[i] = i < size ? scores[i] : -kInfinity<Score>;
      }
    });
  }

  const NmsImage<Real, Score>& image_;
  const Workspace<Real, Score>& space_;
  RankingShared& shared_;
  Key first_;                          // No key before it is left.
  uint64_t promising_ = ~uint64_t{0};  // The visits that may still find a candidate.
  uint32_t collected_ = 0;
  int histogram_ = 0;
};

}  // namespace jaxops::cuda
