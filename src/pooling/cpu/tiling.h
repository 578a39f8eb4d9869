// Cuts a pooling result into tiles that fit the cache and are numerous enough to keep every thread busy.
#pragma once

#include <array>
#include <initializer_list>
#include <mutex>
#include <span>
#include <utility>

#include "cpu/parallel.h"
#include "pooling/problems.h"

namespace jaxops::cpu::JAXOPS_ISA {

struct Stretch {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

struct Tile {
  Stretch planes, channels;
  Range results[3], sources[3];  // On each axis: what it writes, and a range around what it reads.
};

// Keeps working memory and tables from one tile to the next.
struct TileWorker {
  virtual ~TileWorker() = default;
  virtual void operator()(const Tile& tile) = 0;
};

// Where it can, gives planes a size at which their tables serve many tiles, and their rows fill many vectors.
inline PoolProblem with_convenient_planes(const PoolProblem& problem) {
  constexpr int64_t kPlaneValues = 16384, kMostWindows = 1024;
  const int32_t windows = problem.axes[3 - problem.rank].windows;
  const int64_t wanted = clamp<int64_t>(kPlaneValues * windows / (problem.cells() * problem.channels), 1, kMostWindows);
  return problem.rank == 1 || wanted > windows ? problem.regrouped(wanted) : problem;
}

class Tiling {
 public:
  // The ways to cut. The first three are the spatial axes.
  enum Cut { kDepth, kHeight, kWidth, kPlanes, kChannels };
  using Sizes = std::array<double, 5>;

  // `footprint(results, sources)` gives the working memory of a tile of those sizes, in values.
  template <class Footprint>
  Tiling(const PoolProblem& problem, const Threads& threads, std::initializer_list<Cut> cuts, double max_footprint,
         Footprint footprint)
      : problem_(problem), adjoint_(is_adjoint(problem.task)) {
    for (int i = 0; i < 3; ++i) units_[i] = problem.axes[i].results(adjoint_);
    units_[kPlanes] = problem.planes;
    units_[kChannels] = greater<int64_t>(1, problem.channels / kChannelUnit);
    // The more arithmetic a value takes, the less its fetching matters.
    double steps = 0;
    for (const Axis& axis : std::span(problem.axes).last(problem.rank))
      steps += 1.0 * axis.taps * axis.windows / axis.cells;
    run_cost_ = kRunCost / greater(steps / 4, 1.0);

    auto size = [&](const Counts& parts) { return footprint(results(parts), sources(parts)); };
    auto shrinks = [&](const Counts& finer) { return size(finer) <= 0.8 * size(parts_); };
    while (size(parts_) > max_footprint && halve(cuts, kMaxCostGrowth, shrinks));

    const double values = problem.planes * problem.channels * greater(problem.cells(), problem.windows());
    const double wanted = threads.count == 1 ? 1 : lesser<double>(threads.count * kTilesPerThread, values / kMinValues);
    // A cut may cost what it saves in idle threads, and a little more in case one runs late.
    auto slowdown = [&](int64_t tiles) { return 1.0 * round_up(tiles, threads.count) / tiles; };
    auto worth = [&] { return lesser(kMaxCostGrowthIfIdle, kCostOfSlack * slowdown(count()) / slowdown(2 * count())); };
    while (count() < wanted && halve(cuts, worth(), [](const Counts&) { return true; }));
  }

  template <class Worker>
  void run(const Threads& threads) const {
    run(threads, [](const PoolProblem& problem) -> WorkerPointer { return std::make_unique<Worker>(problem); });
  }

 private:
  using Counts = std::array<int64_t, 5>;
  using WorkerPointer = std::unique_ptr<TileWorker>;

  // Makes the cheapest cut that helps, unless it would multiply the cost by `max_growth`.
  template <class Helps>
  bool halve(std::initializer_list<Cut> cuts, double max_growth, Helps helps) {
    Counts best = parts_;
    double least = cost(parts_) * max_growth;
    for (Cut cut : cuts) {
      Counts finer = parts_;
      finer[cut] = lesser(2 * finer[cut], units_[cut]);
      if (finer == parts_ || cost(finer) >= least || !helps(finer)) continue;
      best = finer;
      least = cost(finer) * (1 - 1e-9);  // So that rounding does not break a tie.
    }
    return std::exchange(parts_, best) != best;
  }

  // Workers are reused, so that there is at most one for each thread.
  [[gnu::noinline]] void run(const Threads& threads, WorkerPointer (*make_worker)(const PoolProblem&)) const {
    std::mutex mutex;
    std::vector<WorkerPointer> idle;
    parallel_for(threads, count(), 1, [&](int64_t begin, int64_t end) {
      WorkerPointer worker;
      if (std::lock_guard lock(mutex); !idle.empty()) {
        worker = std::move(idle.back());
        idle.pop_back();
      }
      if (!worker) worker = make_worker(problem_);
      for (int64_t i = begin; i < end; ++i) (*worker)(tile(i));
      std::lock_guard lock(mutex);
      idle.push_back(std::move(worker));
    });
  }

  int64_t count() const { return parts_[0] * parts_[1] * parts_[2] * parts_[3] * parts_[4]; }

  Tile tile(int64_t number) const {
    auto next = [&](int cut) {
      const int64_t part = number % parts_[cut], least = units_[cut] / parts_[cut], extra = units_[cut] % parts_[cut];
      number /= parts_[cut];
      return Stretch{part * least + lesser(part, extra), (part + 1) * least + lesser(part + 1, extra)};
    };
    Tile tile;
    const Stretch units = next(kChannels);
    tile.channels = {units.begin * kChannelUnit,
                     units.end == units_[kChannels] ? problem_.channels : units.end * kChannelUnit};
    // The width changes last, because that renews the largest tables.
    for (Cut i : {kHeight, kDepth, kPlanes, kWidth}) {
      const auto [begin, end] = next(i);
      if (i == kPlanes) {
        tile.planes = {begin, end};
        continue;
      }
      tile.results[i] = {static_cast<int32_t>(begin), static_cast<int32_t>(end)};
      tile.sources[i] = {problem_.axes[i].hull(begin, adjoint_).begin, problem_.axes[i].hull(end - 1, adjoint_).end};
    }
    return tile;
  }

  static constexpr int64_t kChannelUnit = 32;  // A whole number of vectors and of cache lines.
  static constexpr int64_t kTilesPerThread = 8;
  static constexpr double kMinValues = 16384;    // Fewer are not worth waking a thread for.
  static constexpr double kMaxCostGrowth = 1.5;  // Past this, a cut costs more than leaving the cache.
  static constexpr double kMaxCostGrowthIfIdle = 1.9, kCostOfSlack = 1.08;
  static constexpr double kRunCost = 256;  // Of starting to read somewhere else, in values.

  Sizes results(const Counts& parts) const {
    Sizes sizes;
    for (int cut = 0; cut < 5; ++cut) sizes[cut] = static_cast<double>(units_[cut]) / parts[cut];
    sizes[kChannels] = static_cast<double>(problem_.channels) / parts[kChannels];
    return sizes;
  }

  Sizes sources(const Counts& parts) const {
    Sizes sizes = results(parts);
    for (int i = 0; i < 3; ++i) {
      const Axis& axis = problem_.axes[i];
      const double all = axis.sources(adjoint_), one = axis.hull(units_[i] / 2, adjoint_).size();
      sizes[i] = lesser(all, one + (sizes[i] - 1) * all / units_[i]);
    }
    return sizes;
  }

  // What all the tiles read, and what an adjoint writes, which can be far more. Neighbours read the same cells where
  // windows overlap.
  double cost(const Counts& parts) const {
    const Sizes sizes = sources(parts);
    double run = 1, total = 1;
    bool is_contiguous = true;
    for (Cut cut : {kChannels, kWidth, kHeight, kDepth, kPlanes}) {
      if (is_contiguous) run *= sizes[cut];
      is_contiguous &= parts[cut] == 1;
      total *= sizes[cut] * parts[cut];
    }
    const double written = adjoint_ ? 1.0 * problem_.planes * problem_.cells() * problem_.channels : 0;
    return total * (1 + run_cost_ / run) + written;
  }

  const PoolProblem& problem_;
  const bool adjoint_;
  double run_cost_;
  Counts units_, parts_ = {1, 1, 1, 1, 1};
};

}  // namespace jaxops::cpu::JAXOPS_ISA
