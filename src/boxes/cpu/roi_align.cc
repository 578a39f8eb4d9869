// RoI align on CPU. Both directions sweep down the feature maps, so that boxes which overlap share what is in the
// cache. The adjoint sums each line of a map on one thread, in the order of the boxes.
#include <algorithm>

#include "boxes/cpu/channels.h"
#include "boxes/cpu/kernels.h"
#include "boxes/cpu/roi_plan.h"
#include "cpu/streaming.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

// Some channels of one item.
template <class Real>
struct Part {
  const RoiProblem& problem;
  const RoiPlan<Real>& plan;
  int64_t item, first_channel, channels;

  template <class Pixel>
  Pixel* bins(const Strip<Real>& strip) const {
    const RoiStrides strides = problem.strides(problem.bins_per_box());
    return problem.bins<Pixel>(item, strip.box) + strip.row * problem.columns * strides.cell +
           first_channel * strides.channel;
  }

  template <class Pixel>
  Pixel* map(int level) const {
    return problem.features<Pixel>(level, item) +
           first_channel * problem.strides(problem.levels[level].cells()).channel;
  }

  // Of a result with that many cells for each item.
  template <class Pixel>
  bool streams(const Pixel* result, int64_t cells) const {
    const int64_t bytes = problem.channels * sizeof(Pixel);
    return !problem.channels_first && suits_streaming(problem.items * cells * bytes) &&
           (reinterpret_cast<uintptr_t>(result) | bytes) % kLineBytes == 0;
  }
};

template <class Pixel, class Real>
void pool_strips(const Part<Real>& part, int64_t begin, int64_t end) {
  const RoiProblem& problem = part.problem;
  const RoiStrides to = problem.strides(problem.bins_per_box());
  const bool streams = part.streams(problem.bins<Pixel>(0, 0), problem.bins_per_item());
  for (const Strip<Real>& strip : part.plan.strips().all().subspan(begin, end - begin)) {
    const int level = part.plan.level(strip.box);
    const RoiStrides from = problem.strides(problem.levels[level].cells());
    const int64_t pitch = problem.levels[level].width * from.cell;
    const Pixel* map = part.template map<Pixel>(level);
    Pixel* bins = part.template bins<Pixel>(strip);
    const auto down = part.plan.down(strip.box, strip.row);

    for (int32_t column = 0; column < problem.columns; ++column) {
      const auto across = part.plan.across(strip.box, column);
      for_each_group<Real>(
          part.channels, !problem.channels_first,
          [&]<class Group>(Group sums, int64_t first) __attribute__((always_inline)) {
            for (const Tap<Real>& y : down) {
              const Pixel* line = map + y.cell * pitch + first * from.channel;
              if constexpr (Group::kIsWide) {
                for (const Tap<Real>& x : across) sums.add(line + x.cell * from.cell, 1, y.weight * x.weight);
              } else {  // So few sums would each wait for the last addition, but those of different lines can overlap.
                Group of_line;
                for (const Tap<Real>& x : across) of_line.add(line + x.cell * from.cell, from.channel, x.weight);
                sums.add(of_line, y.weight);
              }
            }
            sums.store(bins + column * to.cell + first * to.channel, to.channel, streams);
          });
    }
  }
  finish_streaming();
}

// Adds a strip's bins to the sums of a line, while it fetches those of the next.
template <class Pixel, class Real>
void add_strip(const Part<Real>& part, const Strip<Real>& strip, const Strip<Real>& next, Real* sums, RoiStrides to) {
  const RoiProblem& problem = part.problem;
  const RoiStrides from = problem.strides(problem.bins_per_box());
  const Pixel *bins = part.template bins<Pixel>(strip), *ahead = part.template bins<Pixel>(next);
  for (int32_t column = 0; column < problem.columns; ++column) {
    for (int64_t i = 0; i < part.channels && !problem.channels_first; i += kLineBytes / sizeof(Pixel)) {
      __builtin_prefetch(ahead + column * from.cell + i);
    }
    const auto across = part.plan.across(strip.box, column);
    if (across.empty()) continue;
    for_each_group<Real>(part.channels, !problem.channels_first,
                         [&](auto bin, int64_t first) __attribute__((always_inline)) {
                           bin.add(bins + column * from.cell + first * from.channel, from.channel, strip.weight);
                           for (const Tap<Real>& x : across) {
                             bin.add_to(sums + x.cell * to.cell + first * to.channel, to.channel, x.weight);
                           }
                         });
  }
}

template <class Pixel, class Real>
void round_to(Pixel* to, const Real* from, int64_t count, bool streams) {
  for_each_vector<kLanes<Real>>(
      count,
      [&](int64_t i) {
        streams ? stream_pixels<Real>(to + i, load(from + i)) : store_pixels<Real>(to + i, load(from + i));
      },
      [&](int64_t i) { to[i] = from_real<Pixel>(from[i]); });
}

template <class Pixel, class Real>
void sum_lines(const Part<Real>& part, int64_t begin, int64_t end) {
  const RoiProblem& problem = part.problem;
  const int64_t channels = part.channels;
  std::vector<Vector<Real>> storage;
  for (int level = 0; begin < end; ++begin) {
    while (begin >= part.plan.first_line(level + 1)) ++level;
    const int64_t width = problem.levels[level].width;
    storage.assign(ceil_div<int64_t>(width * channels, kLanes<Real>), Vector<Real>{});
    Real* sums = reinterpret_cast<Real*>(storage.data());
    for (const Strip<Real>& strip : part.plan.strips()[begin]) {
      const Strip<Real>& next = *std::min(&strip + 1, &part.plan.strips().all().back());
      add_strip<Pixel>(part, strip, next, sums,
                       problem.channels_first ? RoiStrides{1, width} : RoiStrides{channels, 1});
    }

    const RoiStrides to = problem.strides(problem.levels[level].cells());
    Pixel* line = part.template map<Pixel>(level) + (begin - part.plan.first_line(level)) * width * to.cell;
    const bool streams = part.streams(line, problem.cells_per_item());
    if (problem.channels_first) {
      for (int64_t c = 0; c < channels; ++c) round_to(line + c * to.channel, sums + c * width, width, false);
    } else if (channels == problem.channels) {
      round_to(line, sums, width * channels, streams);
    } else {
      for (int64_t x = 0; x < width; ++x) round_to(line + x * to.cell, sums + x * channels, channels, streams);
    }
  }
  finish_streaming();
}

// Calls sweep(part, begin, end) on ranges of strips, or of lines for the adjoint.
template <class Real>
void run(const RoiProblem& problem, const Threads& threads, void (*sweep)(const Part<Real>&, int64_t, int64_t)) {
  constexpr int64_t kTaskCost = 1 << 17;  // In channels of one bin. Less is not worth another thread.
  const int64_t slice = problem.channels_first ? 16 : 512, slices = ceil_div(problem.channels, slice);
  const int64_t item_cost = 1000 + problem.bins_per_item() * (problem.channels + 32) +
                            (problem.adjoint ? problem.cells_per_item() * problem.channels / 2 : 0);

  const Threads within_item = problem.items < 2 * threads.count ? threads : Threads{};
  parallel_for<Chunks>(threads, problem.items, kTaskCost / item_cost, [&](int64_t first_item, int64_t end_item) {
    RoiPlan<Real> plan(problem);
    for (int64_t item = first_item; item < end_item; ++item) {
      plan.make(item, within_item);
      const int64_t steps = problem.adjoint ? plan.lines() : plan.strips().all().size();
      parallel_for<Chunks>(
          within_item, slices * steps, kTaskCost * slices * steps / item_cost, [&](int64_t begin, int64_t end) {
            while (begin < end) {
              const int64_t first = begin / steps * slice, step = begin % steps,
                            count = lesser(end - begin, steps - step);
              sweep({problem, plan, item, first, lesser(slice, problem.channels - first)}, step, step + count);
              begin += count;
            }
          });
    }
  });
}

}  // namespace

void roi_align(const RoiProblem& problem, const Threads& threads) {
  if (problem.items == 0 || problem.channels == 0) return;
  visit_roi_types(problem, [&]<class Pixel, class Real>(Pixel, Real) {
    run<Real>(problem, threads, problem.adjoint ? sum_lines<Pixel, Real> : pool_strips<Pixel, Real>);
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
