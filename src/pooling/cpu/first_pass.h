// The first pass over a tile, along its rows. It alone reads pixels, so the later passes serve every pixel type.
#pragma once

#include <span>

#include "pooling/cpu/overlaps.h"

namespace jaxops::cpu::JAXOPS_ISA {

using RowList = std::span<const char* const>;

// Its kinds differ in what the lanes of a vector hold.
template <class Real>
class FirstPass {
 public:
  explicit FirstPass(const PoolProblem& problem)
      : problem_(problem),
        axis_(problem.axes[2]),
        pixel_bytes_(problem.channels * size_of(problem.source_type)),
        row_bytes_(axis_.sources(is_adjoint(problem.task)) * pixel_bytes_) {}
  virtual ~FirstPass() = default;

  // Returns the pitch of the rows that it will write.
  int64_t start(const Tile& tile) {
    tile_ = &tile;
    plane_ = tile.planes.begin;
    z_ = tile.sources[0].begin;
    y_ = tile.sources[1].begin;
    return pitch_ = plan(tile);
  }

  // Folds the tile's next rows.
  [[gnu::noinline]] void fold_next(int64_t count, Coded<Real> to) {
    rows_.resize(count);
    const char* row = nullptr;
    for (const char*& listed : rows_) {
      listed = row = row ? row + row_bytes_ : next_row();
      if (++y_ < tile_->sources[1].end) continue;
      row = nullptr;
      y_ = tile_->sources[1].begin;
      if (++z_ < tile_->sources[0].end) continue;
      z_ = tile_->sources[0].begin;
      ++plane_;
    }
    fold(rows_, to);
  }

 protected:
  const PoolProblem& problem_;
  const Axis& axis_;
  const int64_t pixel_bytes_, row_bytes_;  // Of the source.
  const Tile* tile_;
  int64_t pitch_;

 private:
  virtual int64_t plan(const Tile& tile) = 0;
  virtual void fold(RowList rows, Coded<Real> to) = 0;

  const char* next_row() const {
    const int64_t offset = row_offset(problem_, *tile_, false, plane_, z_, y_);
    return static_cast<const char*>(problem_.source) + offset * size_of(problem_.source_type);
  }

  std::vector<const char*> rows_;
  int64_t plane_;  // Of the next row.
  int32_t z_, y_;
};

// Calls `visit` with a value of the source's type, which must be one that a task computes in Real.
template <Task kTask, class Real, class Visit>
void visit_source(const PoolProblem& problem, Visit visit) {
  visit_pooled<kTask>(problem.source_type, [&]<class Pixel>(Pixel pixel) {
    if constexpr (kComputesIn<Pixel, Real>) visit(pixel);
  });
}

// The channels must fill a vector.
template <Task kTask, class Real>
class ChannelsInLanes : public FirstPass<Real> {
 public:
  using FirstPass<Real>::FirstPass;

 private:
  using FirstPass<Real>::problem_, FirstPass<Real>::pixel_bytes_;

  int64_t plan(const Tile& tile) override {
    table_.fill(problem_, tile, 2);
    channels_ = tile.channels.size();
    // It prefetches a little further along a long row, or else the next row, unless that would leave the cache again.
    constexpr int64_t kFarBytes = 64 * 1024;
    const int64_t pixels = tile.sources[2].size(), run = channels_ * size_of(problem_.source_type);
    const int64_t near = table_.taps[0].count * table_.step * pixel_bytes_ + kAheadBytes;
    const bool is_long = run == pixel_bytes_ && pixels * run > near;
    const bool is_worthwhile = (is_long ? near : pixels * run) <= kFarBytes;
    ahead_ = Prefetcher(is_long ? near : this->row_bytes_, run, pixel_bytes_, is_worthwhile ? pixels : 0);
    return round_up<int64_t>(table_.taps.size() * channels_, kLanes<Real>);
  }

  void fold(RowList rows, Coded<Real> to) override {
    const Range results{0, static_cast<int32_t>(table_.taps.size())};
    for (const char* row : rows) {
      visit_source<kTask, Real>(problem_, [&]<class Pixel>(Pixel) {
        const Sources<const Pixel, Real> from{{reinterpret_cast<const Pixel*>(row)}, problem_.channels};
        fold_axis<Source::kPixels>(this->axis_, table_, results, from, channels_, to, ahead_.from(row));
      });
      to = to + this->pitch_;
    }
  }

  TapTable<kTask, Real> table_;
  int64_t channels_;
  Prefetcher ahead_;  // For a row at address 0.
};

}  // namespace jaxops::cpu::JAXOPS_ISA
