// A set of boxes that can say which of them removes a candidate: a plain list at first, a spatial index on request.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "boxes/cells.h"
#include "cpu/simd.h"

namespace jaxops::cpu::JAXOPS_ISA {

template <class Real>
struct Candidate {
  Box<Real> box;
  int32_t label;
  int32_t index;  // In the input.
};

// Which memory to prefetch.
enum class IndexUse { kAdd, kSearch };

// Holds members of `ranked`, known by their positions in it. Each bucket is a chain of blocks, one vector wide.
template <class Real>
class BoxIndex {
  static constexpr int kGroup = 64, kLocatedLevels = 2;

  // Where a group of candidates are filed, and where their first levels are to be searched.
  struct Places {
    int32_t level[kGroup], first_level[kGroup], last_level[kGroup];
    uint32_t home[kGroup], first_hash[kLocatedLevels][kGroup], columns[kLocatedLevels][kGroup],
        rows[kLocatedLevels][kGroup];
  };

 public:
  static constexpr int32_t kNone = -1;

  struct Place {
    const Places& group;
    int i;
  };

  explicit BoxIndex(const std::vector<Candidate<Real>>& ranked) : ranked_(ranked) {}

  bool is_spatial() const { return spatial_; }

  // Empties the set, and makes it a plain list. This must come first.
  void make_list(const OverlapRule<Real>& rule) {
    rule_ = rule, cells_ = {rule, kCoresPerCell}, spatial_ = false;
    reset(1);
  }

  // Empties the set, and makes it a spatial index with room for all of `ranked`.
  void make_spatial() {
    std::array<uint32_t, kLevels> sizes{};
    for (const auto& candidate : ranked_) sizes[Cells<Real>::level(candidate.box)] += !is_inert(candidate.box);
    uint32_t buckets = 0;
    lowest_level_ = kLevels, highest_level_ = 0;
    for (int level = 0; level < kLevels; ++level) {
      tables_[level] = {buckets, ceil_div(sizes[level], kWidth / 2 + 1)};
      buckets += tables_[level].count;
      if (sizes[level]) lowest_level_ = std::min(lowest_level_, level), highest_level_ = level;
    }
    spatial_ = true;
    reset(buckets);
  }

  // Calls visit(rank, place) for the ranks from `begin` to `end`, in order. `add` and `find_remover` need the place,
  // which is much quicker to work out for many boxes at once.
  template <class Visit>
  void for_each(int32_t begin, int32_t end, IndexUse use, Visit visit) const {
    Places places;
    for (; begin < end; begin += kGroup) {
      int count = std::min(kGroup, end - begin);
      if (spatial_) locate(&ranked_[begin], count, places);
      int prefetched = spatial_ && blocks_.size() * sizeof(Block) > kCachedBytes ? 0 : count;
      for (int i = 0; i < count; ++i) {
        for (; prefetched < std::min(count, i + kPrefetchAhead); ++prefetched) prefetch(places, prefetched, use);
        visit(begin + i, Place{places, i});
      }
    }
  }

  // Returns the slot for `erase`. An inert box needs none.
  size_t add(int32_t rank, Place place) {
    const Box<Real>& box = ranked_[rank].box;
    if (is_inert(box)) return 0;
    Tail& tail = tails_[spatial_ ? tables_[place.group.level[place.i]].bucket(place.group.home[place.i]) : 0];
    if (tail.used == kWidth) extend(tail);
    size_t slot = size_t{tail.block} * kWidth + tail.used++;
    write(slot, box);
    ranks_[slot] = rank;
    return slot;
  }

  void erase(size_t slot) { write(slot, {}); }

  // Any member before `rank` that removes it, or kNone.
  [[gnu::always_inline]] int32_t find_remover(int32_t rank, Place place) const {
    const Box<Real>& box = ranked_[rank].box;
    if (is_inert(box)) return kNone;
    Block query{splat(box.x1), splat(box.y1), splat(box.x2), splat(box.y2)};
    if (!spatial_) return search(0, query, rank);

    const auto& [group, at] = place;
    for (int level = group.first_level[at], n = 0; level <= group.last_level[at]; ++level, ++n) {
      const LevelTable table = tables_[level];
      CellRange range = n < kLocatedLevels ? CellRange{group.first_hash[n][at], group.columns[n][at], group.rows[n][at]}
                                           : near(rank, level);
      bool everywhere = range.covers(table);
      uint32_t cells = everywhere ? table.count : range.columns * range.rows;
      for (uint32_t i = 0, x = 0, y = 0; i < cells; ++i) {
        int32_t found = search(everywhere ? table.first + i : table.bucket(range.hash(x, y)), query, rank);
        if (found != kNone) return found;
        bool wraps = ++x == range.columns;
        y += wraps, x &= wraps - 1u;
      }
    }
    return kNone;
  }

 private:
  using Block = Box<Vector<Real>>;  // Unused lanes hold inert boxes.
  static constexpr uint32_t kWidth = kLanes<Real>;
  static constexpr Real kCoresPerCell = 3;
  static constexpr size_t kCachedBytes = 8 << 20;
  static constexpr int kPrefetchAhead = 8;

  struct Tail {
    uint32_t block, used;
  };

  // Written for the compiler to vectorize.
  void locate(const Candidate<Real>* candidates, int count, Places& __restrict places) const {
    Real x1[kGroup], y1[kGroup], x2[kGroup], y2[kGroup];
    int32_t labels[kGroup];
    for (int i = 0; i < count; ++i) {
      const auto& [box, label, index] = candidates[i];
      x1[i] = box.x1, y1[i] = box.y1, x2[i] = box.x2, y2[i] = box.y2, labels[i] = label;
    }
    const Cells<Real> cells = cells_;
    for (int i = 0; i < count; ++i) {
      Box<Real> box{x1[i], y1[i], x2[i], y2[i]};
      places.level[i] = cells.level(box), places.home[i] = cells.home(box, labels[i]);
      places.first_level[i] = greater(cells.first_level(box), lowest_level_);
      places.last_level[i] = lesser(cells.last_level(box), highest_level_);
      for (int n = 0; n < kLocatedLevels; ++n) {
        CellRange range = cells.near(box, labels[i], places.first_level[i] + n);
        places.first_hash[n][i] = range.first_hash, places.columns[n][i] = range.columns,
        places.rows[n][i] = range.rows;
      }
    }
  }

  [[gnu::always_inline]] void prefetch(uint32_t block) const {
    for (size_t byte = 0; byte < sizeof(Block); byte += 64) {
      __builtin_prefetch(reinterpret_cast<const char*>(blocks_.data() + block) + byte);
    }
  }

  [[gnu::always_inline]] void prefetch(const Places& places, int i, IndexUse use) const {
    uint32_t home = tables_[places.level[i]].bucket(places.home[i]);
    __builtin_prefetch(ranks_.data() + size_t{home} * kWidth);
    if (use == IndexUse::kAdd) return __builtin_prefetch(tails_.data() + home), prefetch(home);
    for (int n = 0; n < kLocatedLevels && places.first_level[i] + n <= places.last_level[i]; ++n) {
      CellRange range{places.first_hash[n][i], places.columns[n][i], places.rows[n][i]};
      for (int corner = 0; corner < 4; ++corner) {
        uint32_t hash = range.hash(corner & (range.columns > 1), corner / 2 & (range.rows > 1));
        prefetch(tables_[places.first_level[i] + n].bucket(hash));
      }
    }
  }

  [[gnu::noinline]] CellRange near(int32_t rank, int level) const {
    return cells_.near(ranked_[rank].box, ranked_[rank].label, level);
  }

  [[gnu::noinline]] void extend(Tail& tail) {
    tail = {next_[tail.block] = blocks_.size(), 0};
    blocks_.emplace_back();
    next_.push_back(0);
    ranks_.resize(ranks_.size() + kWidth);
  }

  // Bucket i starts at block i, so no chain leads to block 0, and 0 can end them.
  void reset(uint32_t buckets) {
    auto refill = [](auto& vector, size_t size) {
      vector.clear();
      vector.reserve(size + size / 4);
      vector.resize(size);
    };
    refill(blocks_, buckets);
    refill(next_, buckets);
    refill(ranks_, size_t{buckets} * kWidth);
    tails_.resize(buckets);
    for (uint32_t i = 0; i < buckets; ++i) tails_[i] = {i, 0};
  }

  void write(size_t slot, const Box<Real>& box) {
    Block& block = blocks_[slot / kWidth];
    size_t lane = slot % kWidth;
    block.x1[lane] = box.x1, block.y1[lane] = box.y1, block.x2[lane] = box.x2, block.y2[lane] = box.y2;
  }

  [[gnu::always_inline]] int32_t search(uint32_t at, const Block& query, int32_t rank) const {
    do {
      // A bound that needs no division dismisses almost every block.
      const Block& block = blocks_[at];
      Block common = intersection(block, query);
      auto common_area = greater(common.x2 - common.x1, Vector<Real>{}) * (common.y2 - common.y1);
      auto areas = plain_area(block) + plain_area(query);
      if (uint32_t lanes = greater_lanes(common_area, areas * rule_.least_share)) [[unlikely]] {
        for (; lanes; lanes &= lanes - 1) {
          int32_t member = ranks_[size_t{at} * kWidth + std::countr_zero(lanes)];
          if (member < rank && removes(ranked_[member], ranked_[rank])) return member;
        }
      }
    } while ((at = next_[at]));
    return kNone;
  }

  bool removes(const Candidate<Real>& a, const Candidate<Real>& b) const {
    return a.label == b.label && rule_.removes(a.box, b.box);
  }

  OverlapRule<Real> rule_{};
  Cells<Real> cells_{rule_, kCoresPerCell};
  const std::vector<Candidate<Real>>& ranked_;
  bool spatial_ = false;
  std::array<LevelTable, kLevels> tables_;
  int lowest_level_ = 0, highest_level_ = 0;
  std::vector<Tail> tails_;  // By bucket.
  std::vector<Block> blocks_;
  std::vector<uint32_t> next_;  // By block.
  std::vector<int32_t> ranks_;  // By slot.
};

}  // namespace jaxops::cpu::JAXOPS_ISA
