// A set of boxes that can say which of them removes a candidate: a plain list at first, a spatial index on request.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>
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

// Holds members of `ranked`, known by their positions in it. Each bucket is a chain of blocks, one vector wide.
template <class Real>
class BoxIndex {
 public:
  static constexpr int32_t kNone = -1;

  BoxIndex(const OverlapRule<Real>& rule, const std::vector<Candidate<Real>>& ranked)
      : rule_(rule), cells_(rule, kCoresPerCell), ranked_(ranked) {
    reset(1);
  }

  bool is_spatial() const { return spatial_; }

  // Empties the set, and makes it a spatial index with room for all of `ranked`.
  void make_spatial() {
    std::array<uint32_t, kLevels> sizes{};
    for (const auto& candidate : ranked_) sizes[Cells<Real>::level(candidate.box)] += !is_inert(candidate.box);
    uint32_t buckets = 0;
    lowest_level_ = kLevels, highest_level_ = 0;
    for (int level = 0; level < kLevels; ++level) {
      tables_[level] = {buckets, ceil_div<uint32_t>(sizes[level], kWidth / 2)};
      buckets += tables_[level].count;
      if (sizes[level]) lowest_level_ = std::min(lowest_level_, level), highest_level_ = level;
    }
    spatial_ = true;
    reset(buckets);
  }

  // Returns the slot for `erase`. The box must not be inert.
  size_t add(int32_t rank) {
    const Candidate<Real>& candidate = ranked_[rank];
    Tail& tail = tails_[spatial_ ? cells_.bucket(candidate.box, candidate.label, tables_.data()) : 0];
    if (tail.used == kWidth) {
      tail = {next_[tail.block] = blocks_.size(), 0};
      blocks_.emplace_back();
      next_.push_back(0);
      ranks_.resize(ranks_.size() + kWidth);
    }
    size_t slot = size_t{tail.block} * kWidth + tail.used++;
    write(slot, candidate.box);
    ranks_[slot] = rank;
    return slot;
  }

  void erase(size_t slot) { write(slot, {}); }

  // Any member before `rank` that removes it, or kNone.
  int32_t find_remover(int32_t rank) const {
    const Box<Real> box = ranked_[rank].box;
    if (is_inert(box)) return kNone;
    Query query{{splat(box.x1), splat(box.y1), splat(box.x2), splat(box.y2)}, splat(plain_area(box)), rank};
    if (!spatial_) return search(0, query);

    int32_t label = ranked_[rank].label;
    int last_level = std::min(cells_.last_level(box), highest_level_);
    for (int level = std::max(cells_.first_level(box), lowest_level_); level <= last_level; ++level) {
      const LevelTable& table = tables_[level];
      CellRange range = cells_.near(box, level);
      bool everywhere = range.covers(table);
      uint32_t cells = everywhere ? table.count : range.columns * range.rows;
      for (uint32_t i = 0, x = 0, y = 0; i < cells; ++i) {
        int32_t found = search(everywhere ? table.first + i : table.bucket(range.x + x, range.y + y, label), query);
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
  static constexpr Real kCoresPerCell = 4;

  struct Tail {
    uint32_t block, used;
  };

  struct Query {
    Block box;
    Vector<Real> area;
    int32_t rank;
  };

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

  [[gnu::always_inline]] int32_t search(uint32_t at, const Query& query) const {
    do {
      // A bound that needs no division dismisses almost every block.
      const Block& block = blocks_[at];
      Block common = intersection(block, query.box);
      auto common_area = greater(common.x2 - common.x1, Vector<Real>{}) * (common.y2 - common.y1);
      auto areas = plain_area(block) + query.area;
      if (uint32_t lanes = greater_lanes(common_area, areas * rule_.least_share)) [[unlikely]] {
        for (; lanes; lanes &= lanes - 1) {
          int32_t rank = ranks_[size_t{at} * kWidth + std::countr_zero(lanes)];
          if (rank < query.rank && removes(ranked_[rank], ranked_[query.rank])) return rank;
        }
      }
    } while ((at = next_[at]));
    return kNone;
  }

  bool removes(const Candidate<Real>& a, const Candidate<Real>& b) const {
    return a.label == b.label && rule_.removes(a.box, b.box);
  }

  const OverlapRule<Real> rule_;
  const Cells<Real> cells_;
  const std::vector<Candidate<Real>>& ranked_;
  bool spatial_ = false;
  std::array<LevelTable, kLevels> tables_;
  int lowest_level_ = 0, highest_level_ = 0;
  std::vector<Tail> tails_;     // By bucket.
  std::vector<Block> blocks_;
  std::vector<uint32_t> next_;  // By block.
  std::vector<int32_t> ranks_;  // By slot.
};

}  // namespace jaxops::cpu::JAXOPS_ISA
