// Soft-NMS on CUDA, in one launch of several rounds. In a round, each thread holds the best of a column of candidates
// in registers, and the block keeps boxes from among those until one that is not held might be the best. Only then do
// all candidates decay, by all those boxes at once. A team shares that step, and each of its blocks repeats the other.
#include <utility>

#include "boxes/cuda/kernels.h"
#include "boxes/nms_results.h"
#include "cuda/team.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kMaxThreads = 512, kMaxWarps = kMaxThreads / kWarpSize;
constexpr int kMaxKeptPerRound = 256;

// A candidate's bid to be kept next. Slots are in the order of the candidates.
template <class Real>
struct alignas(2 * sizeof(Real)) Claim {
  Real score;
  int32_t slot;

  __device__ bool beats(Claim other) const {
    return (score > other.score) | ((score == other.score) & (slot < other.slot));
  }

  // Scores are never negative, so their bits are in the same order.
  __device__ Claim best_in_warp() const {
    const auto bits = bit_cast<BitsOf<Real>>(score);
    const auto best = cg::reduce(this_warp(), bits, cg::greater<BitsOf<Real>>());
    return {bit_cast<Real>(best), cg::reduce(this_warp(), bits == best ? slot : INT32_MAX, cg::less<int32_t>())};
  }
};

template <class Real>
struct alignas(16) Column {
  Claim<Real> best{}, second{};

  __device__ void add(Claim<Real> claim) {
    if (claim.beats(second)) second = claim.beats(best) ? std::exchange(best, claim) : claim;
  }
};

template <class Real>
struct LabelledBox {
  Box<Real> box;
  int32_t label;

  // `rate` is for powers of two. The kept box must not be inert.
  __device__ Real decayed(Real score, const LabelledBox& kept, Real rate) const {
    const Real overlap = iou(box, kept.box), lower = score * exp2(overlap * overlap * rate);
    return label == kept.label ? lower : score;
  }
};

// Each block packs the candidates of its share of the image into the start of the same slots.
template <class Real>
struct SoftWorkspace {
  TeamArray<Box<Real>> boxes;
  TeamArray<Column<Real>> columns;  // Two for each thread of a team of several blocks, which take turns.
  TeamArray<Real> scores;           // 0 once kept.
  TeamArray<int32_t> labels, candidates, kept;
  TeamArray<uint32_t> arrivals;

  SoftWorkspace(Scratch scratch, int64_t slots, int64_t shared_columns) {
    Carving carving(scratch);
    carving.place(boxes, slots), carving.place(columns, 2 * shared_columns), carving.place(scores, slots);
    for (auto* array : {&labels, &candidates, &kept}) carving.place(*array, slots);
    carving.place(arrivals, 1);
  }

  __device__ LabelledBox<Real> at(int32_t slot) const { return {boxes[slot], labels[slot]}; }
};

// Returns the end of the block's slots.
template <class Real>
__device__ int32_t pack(const NmsImage<Real, Real>& image, Decay<Real> decay, const SoftWorkspace<Real>& space,
                        int32_t begin, int32_t end) {
  __shared__ int32_t counts[kWarpSize];
  int32_t filled = begin;
  for (int32_t first = begin; first < end; first += blockDim.x) {
    const int32_t candidate = first + threadIdx.x;
    const Real score = candidate < end ? initial_score(image, decay, candidate) : 0;
    const uint32_t taking_part = __ballot_sync(kAllLanes, score > 0);
    if (lane() == 0) counts[warp()] = __popc(taking_part);
    __syncthreads();
    const int32_t count = lane() < block_warps() ? counts[lane()] : 0;
    const int32_t slot = filled + warp_sum(lane() < warp() ? count : 0) + __popc(taking_part & lanes_before());
    filled += warp_sum(count);
    if (score > 0) {
      space.boxes[slot] = prepared(image.box(candidate));
      space.scores[slot] = score, space.labels[slot] = image.label(candidate), space.candidates[slot] = candidate;
    }
    __syncthreads();
  }
  return filled;
}

// Decays a thread's candidates by the boxes kept in the last round.
template <class Real>
__device__ Column<Real> catch_up(const SoftWorkspace<Real>& space, int32_t begin, int32_t end,
                                 const LabelledBox<Real>* kept, int count, Real rate) {
  Column<Real> column;
  for (int32_t slot = begin + threadIdx.x; slot < end; slot += 2 * blockDim.x) {
    const int32_t other = lesser<int32_t>(slot + blockDim.x, end - 1);
    const bool has_other = slot + blockDim.x < end;
    const LabelledBox<Real> boxes[] = {space.at(slot), space.at(other)};
    Real scores[] = {space.scores[slot], has_other ? space.scores[other] : 0};
#pragma unroll 2
    for (int i = 0; i < count; ++i) {
      for (int k = 0; k < 2; ++k) scores[k] = boxes[k].decayed(scores[k], kept[i], rate);
    }
    column.add({space.scores[slot] = positive(scores[0]), slot});
    if (has_other) column.add({space.scores[other] = positive(scores[1]), other});
  }
  return column;
}

// Finds the best of a block's claims. Calls take turns, so that one barrier each is enough.
template <class Real>
struct Contest {
  Claim<Real> claims[2][kMaxWarps];
  LabelledBox<Real> boxes[2][kMaxWarps];

  __device__ Claim<Real> best(Claim<Real> own, int turn, const LabelledBox<Real>& box, LabelledBox<Real>& best_box) {
    const Claim<Real> of_warp = own.best_in_warp();
    if (lane() == __ffs(__ballot_sync(kAllLanes, !of_warp.beats(own))) - 1) {
      claims[turn][warp()] = own, boxes[turn][warp()] = box;
    }
    __syncthreads();
    const Claim<Real> seen = claims[turn][lesser(lane(), block_warps() - 1)], best = seen.best_in_warp();
    best_box = boxes[turn][__ffs(__ballot_sync(kAllLanes, !best.beats(seen))) - 1];
    return best;
  }
};

template <class Real>
__global__ void __launch_bounds__(kMaxThreads)
    soft_kernel(const __grid_constant__ SoftNmsProblem problem, const __grid_constant__ SoftWorkspace<Real> space) {
  __shared__ NmsImage<Real, Real> image;
  __shared__ Contest<Real> contest;
  __shared__ LabelledBox<Real> recent[kMaxKeptPerRound];
  if (batch_item() >= problem.images) return;
  Team team(space.arrivals, [&] {
    if (threadIdx.x == 0) image = NmsImage<Real, Real>::of(problem, batch_item());
  });
  const auto decay = Decay<Real>::of(problem, batch_item());
  const Real rate = -decay.rate * Real{1.4426950408889634};
  const int32_t share = ceil_div(image.candidates, team.size()), begin = lesser(team.block() * share, image.candidates);
  const int32_t end = pack(image, decay, space, begin, lesser(begin + share, image.candidates));
  Real* decayed = static_cast<Real*>(problem.decayed) + batch_item() * image.max_output;
  int32_t* kept = space.kept.get();

  const int32_t most = image.max_output;
  int32_t count = 0;
  for (int round = 0, turn = 0, recents = 0; count < most; ++round) {
    Column<Real> column = catch_up(space, begin, end, recent, recents, rate);
    if (team.size() > 1) {
      Column<Real>* columns = &space.columns[round % 2 * team.threads() + threadIdx.x];
      columns[team.block() * blockDim.x] = std::exchange(column, {});
      team.sync();
#pragma unroll 4
      for (int i = 0; i < team.size(); ++i) {
        const Column<Real> part = columns[i * blockDim.x];
        column.add(part.best), column.add(part.second);
      }
    }
    Claim<Real> held = column.best;
    const LabelledBox<Real> box = held.score > 0 ? space.at(held.slot) : LabelledBox<Real>{};
    LabelledBox<Real> winner;
    const Claim<Real> unseen = contest.best(column.second, turn ^= 1, box, winner);

    const int32_t before = count;
    for (recents = 0; count < most && recents < kMaxKeptPerRound; ++count) {
      const Claim<Real> best = contest.best(held, turn ^= 1, box, winner);
      if (!(best.score > decay.floor) || unseen.beats(best)) break;
      if (!best.beats(held)) {
        if (begin <= best.slot && best.slot < end) {
          space.scores[best.slot] = 0, decayed[count] = best.score, kept[count] = best.slot;
        }
        recent[recents] = winner, held.score = 0;
      }
      if (is_inert(winner.box)) continue;
      held.score = positive(box.decayed(held.score, winner, rate));
      ++recents;
    }
    if (count == before) break;
    __syncthreads();
  }
  team.sync();
  team.for_each(count, [&](int32_t i) { kept[i] = space.candidates[kept[i]]; });
  team.sync();
  team.fill(decayed + count, most - count, Real{0});
  write_results(team, image, kept, count, problem.results, batch_item());
}

template <class Real>
void launch(const SoftNmsProblem& problem, Scratch scratch, cudaStream_t stream) {
  const int64_t candidates = problem.layout.candidates;
  const int threads = clamp<int64_t>(round_up<int64_t>(candidates, kWarpSize), kWarpSize, kMaxThreads);
  // Each block reads what all the others found, so a team gains little past a few dozen.
  const int64_t blocks =
      clamp<int64_t>(lesser(multiprocessors() / problem.images, candidates / (2 * kMaxThreads)), 1, 32);
  const SoftWorkspace<Real> space(scratch, candidates, blocks > 1 ? blocks * threads : 0);
  launch_teams(soft_kernel<Real>, blocks, problem.images, threads, 0, stream, problem, space);
}

}  // namespace

void soft_nms(const SoftNmsProblem& problem, Scratch scratch, cudaStream_t stream) {
  if (problem.images == 0) return;
  visit_compute_type(problem.layout.box_type, [&]<class Real>(Real) { launch<Real>(problem, scratch, stream); });
}

}  // namespace jaxops::cuda
