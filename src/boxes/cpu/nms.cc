// Greedy NMS on CPU: each candidate, in order, is tested against the boxes kept so far.
#include <algorithm>
#include <vector>

#include "boxes/cpu/box_index.h"
#include "boxes/cpu/kernels.h"
#include "boxes/cpu/loops.h"
#include "boxes/cpu/ranking.h"
#include "boxes/nms_results.h"

namespace jaxops::cpu::JAXOPS_ISA {
namespace {

// Runs on one image after another, so that small ones share their allocations.
template <class Real, class Score>
class Selection {
 public:
  explicit Selection(const Threads& threads) : threads_(threads), index_(ranked_) {}

  // Returns the kept candidates.
  const std::vector<int32_t>& run(const NmsImage<Real, Score>& image) {
    image_ = image, survival_ = 1;
    ranked_.clear(), is_kept_.clear(), kept_.clear(), index_.make_list(image.rule);
    kept_.reserve(std::min(image.max_output, image.top_k));

    Ranking<Real, Score> ranking(image, threads_);
    int64_t wanted = std::min<int64_t>(std::max<int64_t>(4 * int64_t{image.max_output}, 512), image.top_k);
    while (!full() && size() < image.top_k && !ranking.exhausted()) {
      int32_t next = size();
      append(ranking.next_batch(wanted));
      // After a batch that fell short, ask for more than is needed, so that no input takes many passes.
      wanted = size() - next < wanted ? 4 * wanted : std::min<int64_t>(4 * wanted, image.top_k - size());
      if (index_.is_spatial()) rebuild_index(next);
      while (next < size() && !full()) next = select_tile(next);
    }
    return kept_;
  }

 private:
  static constexpr int32_t kNone = BoxIndex<Real>::kNone;
  // Scanning this many kept boxes costs about as much as a look-up in the spatial index.
  static constexpr int32_t kLongestList = 16 * kLanes<Real>;
  static constexpr int32_t kSerialTile = 128, kParallelTile = 8192;

  int32_t size() const { return ranked_.size(); }
  int32_t kept() const { return kept_.size(); }
  bool full() const { return kept() == image_.max_output; }

  void append(const std::vector<typename Order<Score>::Key>& keys) {
    int32_t start = size(), count = std::min<int64_t>(keys.size(), image_.top_k - start);
    ranked_.resize(start + count);
    is_kept_.resize(start + count);
    parallel_for(threads_, count, 16384, [&](int64_t begin, int64_t end) {
      const NmsImage<Real, Score> image = image_;
      Candidate<Real>* added = ranked_.data() + start;
      // Apart, the first loop overlaps its cache misses and the second vectorizes.
      for (int64_t i = begin; i < end; ++i) {
        int32_t index = Order<Score>::index(keys[i]);
        added[i] = {image.box(index), image.label(index), index};
      }
      for (int64_t i = begin; i < end; ++i) added[i].box = image.rule.prepare(added[i].box);
    });
  }

  void rebuild_index(int32_t decided) {
    index_.make_spatial();
    index_.for_each(0, decided, IndexUse::kAdd, [&](int32_t rank, auto place) {
      if (is_kept_[rank]) index_.add(rank, place);
    });
  }

  void keep(int32_t rank) {
    is_kept_[rank] = true;
    kept_.push_back(ranked_[rank].index);
  }

  // Decides some candidates from `begin` on, and returns the first that it left.
  int32_t select_tile(int32_t begin) {
    int32_t left = size() - begin, kept_before = kept();
    bool far_from_done = left > kLongestList && image_.max_output > 2 * kLongestList;
    if (!index_.is_spatial() && kept() > kLongestList && far_from_done) rebuild_index(begin);

    // Threads pay where few boxes survive. Where nearly all do, they pay once the index outgrows the caches.
    bool ahead = survival_ > 0.8 && size() > 150'000 && index_.is_spatial();
    bool parallel = threads_.count > 1 && begin >= 1024 && left >= kParallelTile / 2 && (survival_ < 0.25 || ahead);
    int32_t end = begin + std::min(left, parallel ? std::min(kParallelTile, begin) : kSerialTile);
    if (parallel) {
      select_in_parallel(begin, end, ahead);
    } else {
      index_.for_each(begin, end, IndexUse::kSearch, [&](int32_t rank, auto place) {
        if (!full() && index_.find_remover(rank, place) == kNone) keep(rank), index_.add(rank, place);
      });
    }
    survival_ = static_cast<float>(kept() - kept_before) / (end - begin);
    return end;
  }

  // Threads search the index for a whole tile at once, and a serial pass settles what they could not know.
  // Where most boxes die, that is whether a box kept in this tile removes a survivor. Where most survive, the tile
  // enters the index `ahead`, and only a box whose remover was itself removed needs a second search.
  void select_in_parallel(int32_t begin, int32_t end, bool ahead) {
    std::vector<size_t> slots(end - begin);
    if (ahead) {
      index_.for_each(begin, end, IndexUse::kAdd,
                      [&](int32_t rank, auto place) { slots[rank - begin] = index_.add(rank, place); });
    }
    std::vector<int32_t> removers(end - begin);
    parallel_for(threads_, end - begin, 128, [&](int64_t first, int64_t last) {
      index_.for_each(begin + first, begin + last, IndexUse::kSearch,
                      [&](int32_t rank, auto place) { removers[rank - begin] = index_.find_remover(rank, place); });
    });
    for (int32_t rank = begin; rank < end && !full(); ++rank) {
      int32_t remover = removers[rank - begin];
      bool settled = remover == kNone ? ahead : is_kept_[remover];
      if (!settled) {
        index_.for_each(rank, rank + 1, IndexUse::kSearch, [&](int32_t, auto place) {
          remover = index_.find_remover(rank, place);
          if (remover == kNone && !ahead) index_.add(rank, place);
        });
      }
      if (remover == kNone) {
        keep(rank);
      } else if (ahead) {
        index_.erase(slots[rank - begin]);
      }
    }
  }

  NmsImage<Real, Score> image_;
  const Threads& threads_;
  std::vector<Candidate<Real>> ranked_;
  std::vector<uint8_t> is_kept_;  // By rank.
  BoxIndex<Real> index_;
  std::vector<int32_t> kept_;
  float survival_ = 1;  // The share of the last tile that was kept.
};

}  // namespace

void nms(const NmsProblem& problem, const Threads& threads) {
  // In nanoseconds, roughly. Waking a thread is worth it for some tens of microseconds.
  int64_t image_cost = 500 + problem.layout.candidates / 4 + 30 * int64_t{problem.layout.top_k};
  Threads within_image = problem.images < 2 * threads.count ? threads : Threads{};
  visit_nms_types(problem.layout, [&]<class Real, class Score>(Real, Score) {
    parallel_for(threads, problem.images, 40'000 / image_cost, [&](int64_t begin, int64_t end) {
      Selection<Real, Score> selection(within_image);
      for (int64_t i = begin; i < end; ++i) {
        auto image = NmsImage<Real, Score>::of(problem, i);
        const std::vector<int32_t>& kept = selection.run(image);
        write_results(Loops{within_image}, image, kept.data(), kept.size(), problem.results, i);
      }
    });
  });
}

}  // namespace jaxops::cpu::JAXOPS_ISA
