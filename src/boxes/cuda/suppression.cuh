// Greedy suppression of ranked candidates, a tile at a time.
//
// Each block of the team owns one word of the tile. Its threads share the work of testing the kept boxes and the
// tile's earlier candidates against that word. Blocks then publish verdicts as they reach them. A candidate waits only
// for the earlier ones that overlap it, so most of a tile settles at once, and no overlap mask leaves its registers.
#pragma once

#include "boxes/cuda/box_index.cuh"
#include "boxes/cuda/word.cuh"

namespace jaxops::cuda {

inline constexpr int kWordsPerWarp = 4;  // So a team has at most this many blocks for each warp of a block.

template <class Real, class Score>
struct SuppressionShared {
  Word<Real> word;
  BoxIndex<Real, Score> index;
  // What each warp has found out.
  uint32_t removed_by_kept[kWarpSize], removed[kWarpSize], waiting[kWarpSize];
  int kept_before[kWarpSize], kept_in_tile[kWarpSize];
};

template <class Real, class Score>
class Suppression {
 public:
  __device__ Suppression(const NmsImage<Real, Score>& image, const Workspace<Real, Score>& space,
                         SuppressionShared<Real, Score>& shared)
      : image_(image), space_(space), shared_(shared) {}

  __device__ int kept() const { return lesser(kept_, image_.max_output); }
  __device__ bool full() const { return kept_ >= image_.max_output; }

  // Decides the first `count` candidates of space.ranked, or enough to fill the output. No barrier follows.
  __device__ void run(Team& team, int count) {
    const int tile = team.size() * kWarpSize;
    bool indexed = false;
    for (int begin = 0; begin < count && !full(); begin += tile) {
      if (begin > 0) team.sync();
      // Building the index costs about as much as scanning this many kept boxes once.
      constexpr int64_t kBuildCost = 24'000;
      if (!indexed && int64_t{kept_ - kListAlways} * (count - begin) > kBuildCost * tile) {
        shared_.index.build(team, space_, image_.rule, kept_, begin, count);
        indexed = true;
      }
      run_tile(begin, lesser(count, begin + tile), indexed);
    }
  }

 private:
  template <class T>
  static __device__ T of_lanes_warp(const T (&by_warp)[kWarpSize]) {
    return lane() < block_warps() ? by_warp[lane()] : 0;
  }

  __device__ void run_tile(int begin, int end, bool indexed) {
    int first = begin + Team::block() * kWarpSize, rank = first + lane();
    Verdicts* verdicts = &space_.verdicts[begin / kWarpSize];
    int32_t index = warp() == 0 && rank < end ? space_.ranked_indices[rank] : 0;
    uint32_t kept_lanes = first < end ? decide_word(verdicts, begin, end, indexed) : 0;

    int place = kept_ + count_kept(verdicts, ceil_div(end - begin, kWarpSize)) + __popc(kept_lanes & lanes_before());
    kept_ += warp_sum(of_lanes_warp(shared_.kept_in_tile));
    if (warp() == 0 && (kept_lanes >> lane() & 1) && place < image_.max_output) {
      Entry<Real> entry = shared_.word.get(lane());
      space_.kept_indices[place] = index;
      space_.kept.set(place, entry);
      if (indexed && !is_inert(entry.box)) shared_.index.add(space_, image_.rule, entry);
    }
  }

  // The word in each of this warp's slots, counting back from the block's own in warp 0. None where negative.
  static __device__ int word_in(int slot) { return Team::block() - warp() - slot * block_warps(); }

  // Returns the kept lanes of the block's word, in warp 0 only.
  __device__ uint32_t decide_word(Verdicts* verdicts, int begin, int end, bool indexed) {
    auto fetch = [&](int word) {
      int rank = begin + word * kWarpSize + lane();
      return word >= 0 && rank < end ? space_.ranked.get(rank) : Entry<Real>{};
    };
    Entry<Real> own = fetch(Team::block()), next = fetch(word_in(0));
    shared_.word.set(image_.rule, own);
    __syncthreads();
    uint32_t alive = __ballot_sync(kAllLanes, begin + Team::block() * kWarpSize + lane() < end);
    if (kept_ > 0) alive &= ~removed_by_kept(indexed);

    // Each thread watches a few earlier candidates, and notes which of the word they would remove.
    uint32_t victims[kWordsPerWarp] = {};
#pragma unroll
    for (int slot = 0; slot < kWordsPerWarp; ++slot) {
      if (word_in(slot) < 0 || !alive) break;
      Entry<Real> other = next;
      if (slot + 1 < kWordsPerWarp) next = fetch(word_in(slot + 1));
      // Overlap is symmetric, so within the word the same test gives each lane its earlier rivals.
      victims[slot] = shared_.word.victims(image_.rule, other, slot + warp() == 0 ? alive & lanes_before() : alive);
    }
    return settle(verdicts, victims, alive);
  }

  // The lanes whose candidate a box from an earlier tile removes.
  __device__ uint32_t removed_by_kept(bool indexed) {
    uint32_t removed = 0;
    if (indexed) {
      for (int i = warp(); i < kWarpSize; i += block_warps()) {
        removed |= shared_.index.has_remover(space_, image_.rule, shared_.word.get(i)) << i;
      }
    } else {
      auto fetch = [&](int i) { return i < kept_ ? space_.kept.get(i) : Entry<Real>{}; };
      Entry<Real> next = fetch(threadIdx.x);
      for (int i = threadIdx.x; i - lane() < kept_ && removed != kAllLanes; i += blockDim.x) {
        Entry<Real> other = next;
        next = fetch(i + blockDim.x);
        removed |= warp_or(shared_.word.victims(image_.rule, other, ~removed));
      }
    }
    if (lane() == 0) shared_.removed_by_kept[warp()] = removed;
    __syncthreads();
    return warp_or(of_lanes_warp(shared_.removed_by_kept));
  }

  // Follows the earlier words' verdicts until the block's own word is decided.
  __device__ uint32_t settle(Verdicts* verdicts, uint32_t (&victims)[kWordsPerWarp], uint32_t alive) {
    uint32_t rivals = 0;
    if (warp() == 0) ::cuda::std::swap(rivals, victims[0]);
    Verdicts own{~alive, 0};
    uint32_t published = 0;
    do {
      Verdicts seen[kWordsPerWarp];
      for (int slot = 0; slot < kWordsPerWarp; ++slot)
        seen[slot] = victims[slot] ? peek(verdicts[word_in(slot)]) : Verdicts{};
      uint32_t removed = 0, waiting = 0;
      for (int slot = 0; slot < kWordsPerWarp; ++slot) {
        if (seen[slot].kept >> lane() & 1) removed |= victims[slot];
        if (seen[slot].decided >> lane() & 1) victims[slot] = 0;
        waiting |= victims[slot];
      }
      removed = warp_or(removed), waiting = warp_or(waiting);
      if (lane() == 0) shared_.removed[warp()] = removed, shared_.waiting[warp()] = waiting;
      __syncthreads();

      if (warp() == 0) {
        own.decided |= warp_or(of_lanes_warp(shared_.removed));
        settle_within_word(own, rivals, warp_or(of_lanes_warp(shared_.waiting)));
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
    if (lane() == 0) shared_.kept_before[warp()] = before, shared_.kept_in_tile[warp()] = total;
    __syncthreads();
    return warp_sum(of_lanes_warp(shared_.kept_before));
  }

  static __device__ Verdicts peek(Verdicts& verdicts) {
    return across_blocks(verdicts).load(::cuda::memory_order_relaxed);
  }

  const NmsImage<Real, Score>& image_;
  const Workspace<Real, Score>& space_;
  SuppressionShared<Real, Score>& shared_;
  int kept_ = 0;  // May pass max_output in the last tile.
};

}  // namespace jaxops::cuda
