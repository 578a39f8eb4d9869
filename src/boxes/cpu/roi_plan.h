// The taps of an item's boxes, listed so that the loops over channels do no geometry.
#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "boxes/roi_sampling.h"
#include "cpu/parallel.h"

namespace jaxops::cpu::JAXOPS_ISA {

// Lists of any length in one array. They are filled in order.
template <class T>
class Lists {
 public:
  void clear() { values_.clear(), ends_.assign(1, 0); }
  void add(const T& value) { values_.push_back(value); }
  void end_list() { ends_.push_back(values_.size()); }

  std::span<const T> operator[](int64_t i) const { return {values_.data() + ends_[i], values_.data() + ends_[i + 1]}; }

  // Fills `count` lists in any order. produce(add) must make the same calls of add(list, value) twice.
  template <class Produce>
  void distribute(int64_t count, Produce produce) {
    ends_.assign(count + 2, 0);
    produce([&](int64_t list, const T&) { ++ends_[list + 2]; });
    std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
    values_.resize(ends_.back());
    produce([&](int64_t list, const T& value) { values_[ends_[list + 1]++] = value; });
  }

  std::span<const T> all() const { return values_; }

 private:
  std::vector<T> values_;
  std::vector<int64_t> ends_;
};

// A row of a box's bins, and its weight on some row of a feature map.
template <class Real>
struct Strip {
  int32_t box, row;
  Real weight;
};

// A line is a row of a feature map, counted through all levels.
template <class Real>
class RoiPlan {
 public:
  explicit RoiPlan(const RoiProblem& problem) : problem_(problem) {
    for (int i = 0; i < problem.level_count; ++i) first_lines_[i + 1] = first_lines_[i] + problem.levels[i].height;
  }

  void make(int64_t item, const Threads& threads) {
    const int32_t boxes = problem_.boxes_per_item;
    levels_.resize(boxes), taps_.resize(ceil_div<int64_t>(boxes, kBoxesPerBlock));
    parallel_for<Chunks>(threads, taps_.size(), 2, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) list_taps(problem_.boxes_of<Real>(item), block);
    });
    strips_.distribute(lines() + 1, [&](auto add) {
      for (int32_t box = 0; box < boxes; ++box) {
        const int32_t first_line = first_lines_[levels_[box]];
        for (int32_t row = 0; row < problem_.rows; ++row) {
          const auto taps = down(box, row);
          if (!problem_.adjoint) {
            add(taps.empty() ? lines() : first_line + taps[taps.size() / 2].cell, {box, row, 1});
          } else {
            for (const Tap<Real>& tap : taps) add(first_line + tap.cell, {box, row, tap.weight});
          }
        }
      }
    });
  }

  int32_t lines() const { return first_lines_[problem_.level_count]; }
  int32_t first_line(int level) const { return first_lines_[level]; }
  int level(int32_t box) const { return levels_[box]; }

  std::span<const Tap<Real>> down(int32_t box, int32_t row) const { return list(box, row); }
  std::span<const Tap<Real>> across(int32_t box, int32_t column) const { return list(box, problem_.rows + column); }

  // For the adjoint, each line lists the strips that add to it. Otherwise each strip stands once, near what it reads.
  const Lists<Strip<Real>>& strips() const { return strips_; }

 private:
  static constexpr uint32_t kBoxesPerBlock = 64;

  std::span<const Tap<Real>> list(uint32_t box, int64_t i) const {
    return taps_[box / kBoxesPerBlock][box % kBoxesPerBlock * (int64_t{problem_.rows} + problem_.columns) + i];
  }

  void list_taps(const Box<Real>* boxes, int64_t block) {
    Lists<Tap<Real>> lists = std::move(taps_[block]);  // Threads would share its cache line.
    lists.clear();
    for (int64_t box = block * kBoxesPerBlock; box < lesser<int64_t>((block + 1) * kBoxesPerBlock, levels_.size());
         ++box) {
      const auto roi = Roi<Real>::of(problem_, boxes[box]);
      levels_[box] = roi.level;
      for (bool is_x : {false, true}) {
        const RoiAxis<Real> axis = roi.axis(problem_, is_x);
        for (int32_t bin = 0; bin < (is_x ? problem_.columns : problem_.rows); ++bin) {
          for (Taps<Real> taps(axis, bin); !taps.done();) lists.add(taps.next());
          lists.end_list();
        }
      }
    }
    taps_[block] = std::move(lists);
  }

  const RoiProblem& problem_;
  int32_t first_lines_[RoiProblem::kMaxLevels + 1] = {};
  std::vector<uint8_t> levels_;
  std::vector<Lists<Tap<Real>>> taps_;  // For each block of boxes.
  Lists<Strip<Real>> strips_;
};

}  // namespace jaxops::cpu::JAXOPS_ISA
