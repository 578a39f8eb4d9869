// RoI align on CPU. Both directions sweep down the feature maps, so that boxes which overlap share what is in the cache.
// The adjoint sums each line of a map on one thread, in the order of the boxes.
#include <algorithm>
#include <functional>

#include "boxes/cpu/kernels.h"
#include "boxes/cpu/roi_plan.h"
#include "cpu/pixel_vectors.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

using Chunks = std::function<void(int64_t begin, int64_t end)>;

// Channels that are summed in registers at once: kCount vectors of neighbours, or kCount single ones at any stride.
template <class Real, bool kIsWide, int kCount>
struct Channels {
  using Value = std::conditional_t<kIsWide, Vector<Real>, Real>;
  static constexpr int kStep = kIsWide ? kLanes<Real> : 1, kSize = kCount * kStep;

  Value values[kCount] = {};

  template <class Pixel>
  [[gnu::always_inline]] void add(const Pixel* from, int64_t stride, Real weight) {
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) values[i] += weight * read(from, stride, i);
  }

  template <class Pixel>
  [[gnu::always_inline]] void load(const Pixel* from, int64_t stride, Real weight) {
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) values[i] = weight * read(from, stride, i);
  }

  template <class Pixel>
  [[gnu::always_inline]] void store(Pixel* to, int64_t stride) const {
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) write(to, stride, i, values[i]);
  }

  [[gnu::always_inline]] void add_to(Real* to, int64_t stride, Real weight) const {
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) write(to, stride, i, read(to, stride, i) + weight * values[i]);
  }

 private:
  template <class Pixel>
  [[gnu::always_inline]] static Value read(const Pixel* from, int64_t stride, int i) {
    if constexpr (kIsWide) {
      return load_pixels<Real>(from + i * kStep);
    } else {
      return to_real<Real>(from[i * stride]);
    }
  }

  template <class Pixel>
  [[gnu::always_inline]] static void write(Pixel* to, int64_t stride, int i, Value value) {
    if constexpr (kIsWide) {
      store_pixels<Real>(to + i * kStep, value);
    } else {
      to[i * stride] = from_real<Pixel>(value);
    }
  }
};

// Covers [begin, end) with calls of visit(Channels, first).
template <class Real, class Visit>
[[gnu::always_inline]] inline void for_each_group(int64_t begin, int64_t end, bool are_neighbours, Visit visit) {
  auto cover = [&]<class Group>(Group group) __attribute__((always_inline)) {
    for (; begin + Group::kSize <= end; begin += Group::kSize) visit(group, begin);
  };
  if (are_neighbours) {
    cover(Channels<Real, true, 8>{});
    cover(Channels<Real, true, 2>{});
    cover(Channels<Real, true, 1>{});
  }
  cover(Channels<Real, false, 4>{});
  cover(Channels<Real, false, 3>{});
  cover(Channels<Real, false, 1>{});
}

// Some boxes of one item, and some of its channels.
template <class Real>
struct Part {
  const RoiProblem& problem;
  const RoiPlan<Real>& plan;
  int64_t item;
  int32_t first_box;
  int64_t first_channel, end_channel;
};

template <class Pixel, class Real>
void pool_strips(const Part<Real>& part, int64_t begin, int64_t end) {
  const RoiProblem& problem = part.problem;
  const RoiStrides to = problem.strides(problem.bins_per_box());
  for (const Strip<Real>& strip : part.plan.strips().all().subspan(begin, end - begin)) {
    const int level = part.plan.level(strip.box);
    const RoiStrides from = problem.strides(problem.levels[level].cells());
    const int64_t pitch = problem.levels[level].width * from.cell;
    const Pixel* map = problem.features<Pixel>(level, part.item);
    Pixel* bins = problem.bins<Pixel>(part.item, part.first_box + strip.box) + strip.row * problem.columns * to.cell;
    const auto down = part.plan.down(strip.box, strip.row);

    for (int32_t column = 0; column < problem.columns; ++column) {
      const auto across = part.plan.across(strip.box, column);
      for_each_group<Real>(part.first_channel, part.end_channel, !problem.channels_first, [&](auto sums, int64_t first) {
        for (const Tap<Real>& y : down) {
          const Pixel* line = map + y.cell * pitch + first * from.channel;
          for (const Tap<Real>& x : across) sums.add(line + x.cell * from.cell, from.channel, y.weight * x.weight);
        }
        sums.store(bins + column * to.cell + first * to.channel, to.channel);
      });
    }
  }
}

template <class Pixel, class Real>
void round_to(Pixel* to, const Real* from, int64_t count) {
  for_each_vector<kLanes<Real>>(
      count, [&](int64_t i) { store_pixels<Real>(to + i, load(from + i)); },
      [&](int64_t i) { to[i] = from_real<Pixel>(from[i]); });
}

template <class Pixel, class Real>
void sum_lines(const Part<Real>& part, int64_t begin, int64_t end) {
  const RoiProblem& problem = part.problem;
  const RoiStrides from = problem.strides(problem.bins_per_box());
  const int64_t channels = part.end_channel - part.first_channel;
  std::vector<Vector<Real>> storage;
  for (int level = 0; begin < end; ++begin) {
    while (begin >= part.plan.first_line(level + 1)) ++level;
    const int64_t width = problem.levels[level].width;
    const RoiStrides own = problem.channels_first ? RoiStrides{1, width} : RoiStrides{channels, 1};
    storage.assign(ceil_div<int64_t>(width * channels, kLanes<Real>), Vector<Real>{});
    Real* sums = reinterpret_cast<Real*>(storage.data());

    for (const Strip<Real>& strip : part.plan.strips()[begin]) {
      const Pixel* bins = problem.bins<Pixel>(part.item, strip.box) + strip.row * problem.columns * from.cell +
                          part.first_channel * from.channel;
      for (int32_t column = 0; column < problem.columns; ++column) {
        const auto across = part.plan.across(strip.box, column);
        if (across.empty()) continue;
        for_each_group<Real>(0, channels, !problem.channels_first, [&](auto bin, int64_t first) {
          bin.load(bins + column * from.cell + first * from.channel, from.channel, strip.weight);
          for (const Tap<Real>& x : across) bin.add_to(sums + x.cell * own.cell + first * own.channel, own.channel, x.weight);
        });
      }
    }

    const RoiStrides to = problem.strides(problem.levels[level].cells());
    Pixel* line = problem.features<Pixel>(level, part.item) + (begin - part.plan.first_line(level)) * width * to.cell +
                  part.first_channel * to.channel;
    if (problem.channels_first) {
      for (int64_t c = 0; c < channels; ++c) round_to(line + c * to.channel, sums + c * width, width);
    } else if (channels == problem.channels) {
      round_to(line, sums, width * channels);
    } else {
      for (int64_t x = 0; x < width; ++x) round_to(line + x * to.cell, sums + x * channels, channels);
    }
  }
}

template <class Real>
void run(const RoiProblem& problem, const Threads& threads, void (*sweep)(const Part<Real>&, int64_t, int64_t)) {
  constexpr int64_t kTaskCost = 1 << 15;  // In channels of one bin or cell. Less is not worth another thread.
  const int64_t slice = lesser<int64_t>(problem.channels, problem.channels_first ? 16 : 512);
  const int64_t slices = ceil_div(problem.channels, slice);
  int64_t cells = 0;
  for (int i = 0; problem.adjoint && i < problem.level_count; ++i) cells += problem.levels[i].cells();
  const int64_t item_cost = 100 + problem.bins_per_item() * (problem.channels + 16) + cells * problem.channels / 4;

  const Threads within_item = problem.items < 2 * threads.count ? threads : Threads{};
  parallel_for<Chunks>(threads, problem.items, kTaskCost / item_cost, [&](int64_t first_item, int64_t end_item) {
    RoiPlan<Real> plan(problem);
    for (int64_t item = first_item; item < end_item; ++item) {
      plan.make(item, 0, problem.boxes_per_item);
      const int64_t steps = problem.adjoint ? plan.lines() : plan.strips().all().size();
      parallel_for<Chunks>(within_item, slices * steps, kTaskCost * slices * steps / item_cost, [&](int64_t begin, int64_t end) {
        while (begin < end) {
          const int64_t first = begin / steps * slice, step = begin % steps, count = lesser(end - begin, steps - step);
          sweep({problem, plan, item, 0, first, lesser(first + slice, problem.channels)}, step, step + count);
          begin += count;
        }
      });
    }
  });
}

}  // namespace

void roi_align(const RoiProblem& problem, const Threads& threads) {
  if (problem.channels == 0) return;
  visit_roi_types(problem, [&]<class Pixel, class Real>(Pixel, Real) {
    run<Real>(problem, threads, problem.adjoint ? sum_lines<Pixel, Real> : pool_strips<Pixel, Real>);
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
