// Greedy suppression of ranked candidates, a tile at a time.
//
// Each block of the team owns one word of the tile: 32 consecutive candidates, one for each lane. Its warps share the
// work of testing them against the kept boxes and the tile's earlier words. Blocks then publish verdicts as they reach
// them. A candidate waits only for the earlier ones that overlap it, so most of a tile settles at the same time, and
// the overlap masks never leave the block.
#pragma once

#include "boxes/cuda/box_index.cuh"

namespace jaxops::cuda {

inline constexpr int kWordsPerWarp = 4;  // So a team has at most this many blocks for each warp of a block.

// One for each warp.
struct SuppressionShared {
  Box<float> cores[kWarpSize];
  uint32_t rivals[kWordsPerWarp][kWarpSize];  // By word and lane: the candidates that remove the lane's, if kept.
  uint32_t removed, waiting;                  // Lanes, as far as this warp knows.
  int kept_before, kept_in_tile;              // In the words that this warp watches.
};

template <class Real, class Score>
class Suppression {
 public:
  __device__ Suppression(const NmsImage<Real, Score>& image, const Workspace<Real, Score>& space,
                         BoxIndex<Real, Score>& index, SuppressionShared* shared)
      : image_(image), space_(space), index_(index), shared_(shared) {}

  __device__ int kept() const { return lesser(kept_, image_.max_output); }
  __device__ bool full() const { return kept_ >= image_.max_output; }

  // Decides the first `count` candidates of space.ranked, or enough to fill the output. No barrier follows.
  __device__ void run(Team& team, int count) {
    const int tile = team.size() * kWarpSize;
    bool indexed = false;
    for (int begin = 0; begin < count && !full(); begin += tile) {
      if (begin > 0) team.sync();
      // Building the index costs about as much as scanning this many kept boxes once.
      constexpr int64_t kBuildCost = 12288;
      if (!indexed && int64_t{kept_ - kListAlways} * ceil_div(count - begin, tile) > kBuildCost) {
        index_.build(team, space_, image_.rule, kept_, begin, count);
        indexed = true;
      }
      run_tile(begin, lesser(count, begin + tile), indexed);
    }
  }

 private:
  __device__ void run_tile(int begin, int end, bool indexed) {
    int first = begin + Team::block() * kWarpSize, rank = first + lane();
    Verdicts* verdicts = space_.verdicts + begin / kWarpSize;
    Entry<Real> mine = rank < end ? space_.ranked.get(rank) : Entry<Real>{};
    int32_t index = warp() == 0 && rank < end ? space_.ranked_indices[rank] : 0;
    uint32_t kept_lanes = 0;
    if (first < end) {
      bool alive = rank < end;
      if (kept_ > 0) alive &= !(removed_by_kept(mine, indexed) >> lane() & 1);
      find_rivals(mine, alive, begin, end);
      kept_lanes = settle(verdicts, alive);
    }

    int place = kept_ + count_kept(verdicts, ceil_div(end - begin, kWarpSize)) + __popc(kept_lanes & lanes_before());
    kept_ += warp_sum(lane() < block_warps() ? shared_[lane()].kept_in_tile : 0);
    if (warp() == 0 && (kept_lanes >> lane() & 1) && place < image_.max_output) {
      image_.indices[place] = index;
      space_.kept.set(place, mine);
      if (indexed && !is_inert(mine.box)) index_.add(space_, image_.rule, mine);
    }
  }

  // The lanes whose candidate a box from an earlier tile removes.
  __device__ uint32_t removed_by_kept(const Entry<Real>& mine, bool indexed) {
    uint32_t removed = 0;
    if (indexed) {
      for (int owner = warp(); owner < kWarpSize; owner += block_warps()) {
        removed |= index_.has_remover(space_, image_.rule, shuffle(mine, owner)) << owner;
      }
    } else {
      auto fetch = [&](int i) { return i < kept_ ? space_.kept.get(i) : Entry<Real>{}; };
      Entry<Real> next = fetch(threadIdx.x);
      for (int i = threadIdx.x; i - lane() < kept_ && removed != kAllLanes; i += blockDim.x) {
        Entry<Real> other = next;
        next = fetch(i + blockDim.x);
        removed |= __ballot_sync(kAllLanes, removers(mine, other, removed >> lane() & 1 ? 0 : kAllLanes));
      }
    }
    if (lane() == 0) shared_[warp()].removed = removed;
    __syncthreads();
    removed = warp_or(lane() < block_warps() ? shared_[lane()].removed : 0);
    __syncthreads();
    return removed;
  }

  // The word in each of this warp's slots, counting back from the block's own in warp 0. None where negative.
  static __device__ int word_in(int slot) { return Team::block() - warp() - slot * block_warps(); }

  __device__ void find_rivals(const Entry<Real>& mine, bool alive, int begin, int end) {
    auto fetch = [&](int slot) {
      int rank = begin + word_in(slot) * kWarpSize + lane();
      return rank >= begin && rank < end ? space_.ranked.get(rank) : Entry<Real>{};
    };
    Entry<Real> next = fetch(0);
#pragma unroll 1
    for (int slot = 0; slot < kWordsPerWarp; ++slot) {
      Entry<Real> other = next;
      next = fetch(slot + 1);
      uint32_t earlier = !alive ? 0 : word_in(slot) == Team::block() ? lanes_before() : kAllLanes;
      shared_[warp()].rivals[slot][lane()] = word_in(slot) >= 0 ? removers(mine, other, earlier) : 0;
    }
  }

  // Each lane brings one `other` box. Returns which of those, among `relevant`, would remove this lane's own.
  __device__ uint32_t removers(const Entry<Real>& mine, const Entry<Real>& other, uint32_t relevant) const {
    Box<float>* cores = shared_[warp()].cores;
    cores[lane()] = core(other.box);
    __syncwarp();
    // Cores are apart if any of four differences is negative. Gathering sign bits is cheaper than comparing.
    Box<float> a = core(mine.box);
    uint32_t apart = 0;
#pragma unroll
    for (int i = kWarpSize - 1; i >= 0; --i) {
      Box<float> b = cores[i];
      uint32_t signs = __float_as_uint(a.x2 - b.x1) | __float_as_uint(b.x2 - a.x1) | __float_as_uint(a.y2 - b.y1) |
                       __float_as_uint(b.y2 - a.y1);
      apart = __funnelshift_l(signs, apart, 1);
    }
    __syncwarp();

    uint32_t found = 0;
    for (uint32_t near = ~apart & relevant; __any_sync(kAllLanes, near); near &= near - 1) {
      Entry<Real> rival = shuffle(other, __ffs(near) - 1);
      if (near && rival.label == mine.label && image_.rule.removes(rival.box, mine.box)) found |= near & -near;
    }
    return found;
  }

  __device__ Box<float> core(const Box<Real>& box) const {
    constexpr float kFar = kInfinity<float>;
    Box<Real> core = image_.rule.core(box);
    return is_inert(box) ? Box<float>{kFar, kFar, -kFar, -kFar}
                         : Box<float>{float(core.x1), float(core.y1), float(core.x2), float(core.y2)};
  }

  static __device__ Entry<Real> shuffle(const Entry<Real>& entry, int source) {
    auto from = [source](auto value) { return __shfl_sync(kAllLanes, value, source & (kWarpSize - 1)); };
    return {{from(entry.box.x1), from(entry.box.y1), from(entry.box.x2), from(entry.box.y2)}, from(entry.label)};
  }

  // Follows the earlier words' verdicts until this block's word is decided. Returns its kept lanes, in warp 0 only.
  __device__ uint32_t settle(Verdicts* verdicts, bool alive) {
    uint32_t rivals[kWordsPerWarp], own_rivals = 0;
    for (int slot = 0; slot < kWordsPerWarp; ++slot) rivals[slot] = shared_[warp()].rivals[slot][lane()];
    if (warp() == 0) ::cuda::std::swap(own_rivals, rivals[0]);

    Verdicts own{~__ballot_sync(kAllLanes, alive), 0};
    uint32_t published = 0;
    do {
      Verdicts seen[kWordsPerWarp];
      for (int slot = 0; slot < kWordsPerWarp; ++slot) seen[slot] = rivals[slot] ? peek(verdicts[word_in(slot)]) : Verdicts{};
      uint32_t kept_rivals = 0, open_rivals = 0;
      for (int slot = 0; slot < kWordsPerWarp; ++slot) {
        kept_rivals |= rivals[slot] & seen[slot].kept;
        open_rivals |= rivals[slot] &= ~seen[slot].decided;
      }
      uint32_t removed = __ballot_sync(kAllLanes, kept_rivals), waiting = __ballot_sync(kAllLanes, open_rivals);
      if (lane() == 0) shared_[warp()].removed = removed, shared_[warp()].waiting = waiting;
      __syncthreads();

      if (warp() == 0) {
        own.decided |= warp_or(lane() < block_warps() ? shared_[lane()].removed : 0);
        waiting = warp_or(lane() < block_warps() ? shared_[lane()].waiting : 0);
        settle_within_word(own, own_rivals, waiting);
        if (lane() == 0 && own.decided != published) {
          across_blocks(verdicts[Team::block()]).store(own, ::cuda::memory_order_relaxed);
        }
        published = own.decided;
      }
    } while (__syncthreads_or(warp() == 0 && own.decided != kAllLanes));
    return own.kept;
  }

  static __device__ void settle_within_word(Verdicts& word, uint32_t rivals, uint32_t waiting) {
    // A waiting lane counts as its own undecided rival.
    uint32_t obstacles = rivals | (waiting & 1u << lane());
    while (uint32_t free = __ballot_sync(kAllLanes, !(obstacles & ~word.decided)) & ~word.decided) {
      word.kept |= free;
      word.decided |= free | __ballot_sync(kAllLanes, rivals & free);
    }
  }

  // Waits for the whole tile. Returns how many its earlier words kept, and leaves partial totals in shared memory.
  __device__ int count_kept(Verdicts* verdicts, int words) {
    int word = threadIdx.x, kept = 0;
    if (word < words) {
      Verdicts seen;
      do seen = peek(verdicts[word]);
      while (seen.decided != kAllLanes);
      kept = __popc(seen.kept);
    }
    int before = warp_sum(word < Team::block() ? kept : 0), total = warp_sum(kept);
    if (lane() == 0) shared_[warp()].kept_before = before, shared_[warp()].kept_in_tile = total;
    __syncthreads();
    return warp_sum(lane() < block_warps() ? shared_[lane()].kept_before : 0);
  }

  static __device__ Verdicts peek(Verdicts& verdicts) {
    return across_blocks(verdicts).load(::cuda::memory_order_relaxed);
  }

  const NmsImage<Real, Score>& image_;
  const Workspace<Real, Score>& space_;
  BoxIndex<Real, Score>& index_;
  SuppressionShared* shared_;
  int kept_ = 0;  // May pass max_output in the last tile.
};

}  // namespace jaxops::cuda
