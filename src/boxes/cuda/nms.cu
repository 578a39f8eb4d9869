// Greedy NMS on CUDA, in one launch: each image's team alternates between ranking a batch and suppressing it.
#include <algorithm>

#include "boxes/cuda/kernels.h"
#include "boxes/cuda/ranking.cuh"
#include "boxes/cuda/suppression.cuh"
#include "boxes/nms_results.h"

namespace jaxops::cuda {
namespace {

constexpr int kMaxWarps = 32;

// Enough to fill the output from most inputs, where it is much shorter than top_k.
JAXOPS_SHARED int first_batch(const NmsLayout& layout) {
  int64_t likely = greater<int64_t>(8 * int64_t{layout.max_output}, 2048);
  return 2 * likely < layout.top_k ? likely : layout.top_k;
}

template <class Real, class Score>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize)
    nms_kernel(const __grid_constant__ NmsProblem problem, const __grid_constant__ Workspace<Real, Score> space) {
  // Shared rather than in every thread's registers, of which there are only 64.
  __shared__ NmsImage<Real, Score> image;
  __shared__ SuppressionShared<Real, Score> suppression_memory;
  extern __shared__ RankingShared ranking_memory[];

  if (batch_item() >= problem.images) return;
  Ranking<Real, Score>::clear(space);
  Team team(space.arrivals, [&] {
    if (threadIdx.x == blockDim.x - 1) image = NmsImage<Real, Score>::of(problem, batch_item());
  });

  Ranking<Real, Score> ranking(image, space, *ranking_memory);
  Suppression<Real, Score> suppression(image, space, suppression_memory);
  int left = image.top_k, wanted = first_batch(image);
  while (left > 0 && !suppression.full() && !ranking.exhausted()) {
    // Leave room for keys that share the last one's bin, unless everything fits.
    wanted = lesser(lesser(wanted, left), space.capacity == image.candidates ? left : space.capacity / 2);
    int count = ranking.next_batch(team, wanted, left);
    suppression.run(team, count);
    left -= count;
    wanted = 4 * lesser(wanted, 1 << 28);
  }
  team.sync();
  write_results(team, image, space.kept_indices.get(), suppression.kept(), problem.results, batch_item());
}

// Few images get large teams of large blocks. Many get small ones, so that all are resident and hide each other's
// waits. Past that, each has one block.
int choose_block_warps(int64_t useful_warps, int64_t images) {
  // Only tiny images get fewer than four, which the spatial index needs for a thread on each level.
  int warps = useful_warps < 16 ? 1 : kLevels / kWarpSize;
  int64_t team_warps = std::min(useful_warps, multiprocessors() * kMaxWarps / images);
  while (warps < kMaxWarps && warps * warps * kWordsPerWarp * 3 / 2 < team_warps) warps *= 2;
  return warps;
}

template <class Real, class Score>
void launch(const NmsProblem& problem, Scratch scratch, cudaStream_t stream) {
  const NmsLayout& layout = problem.layout;
  auto space = Workspace<Real, Score>::within(scratch, layout);

  // An image can use a warp for each pair of words, or for each visit to its input and output.
  int64_t words = ceil_div<int64_t>(first_batch(layout), kWarpSize);
  int64_t elements = layout.candidates + layout.output_rows * layout.box_stride;
  int64_t useful_warps = std::max(words * words, elements / (kWarpSize * kScoresPerVisit));
  int warps = choose_block_warps(useful_warps, problem.images);

  auto kernel = nms_kernel<Real, Score>;
  size_t shared_bytes = Ranking<Real, Score>::shared_bytes(layout, warps);
  int64_t resident = resident_blocks(reinterpret_cast<const void*>(kernel), warps * kWarpSize, shared_bytes);
  int64_t words_to_sort = layout.candidates > kSortWhole ? words * 3 / 2 : words;  // Selection overshoots.
  int64_t blocks = std::min(
      {resident / problem.images, std::max(words_to_sort, useful_warps / warps), int64_t{kWordsPerWarp} * warps});
  launch_teams(kernel, std::max<int64_t>(blocks, 1), problem.images, warps * kWarpSize, shared_bytes, stream, problem,
               space);
}

}  // namespace

void nms(const NmsProblem& problem, Scratch scratch, cudaStream_t stream) {
  if (problem.images == 0) return;
  visit_nms_types(problem.layout,
                  [&](auto real, auto score) { launch<decltype(real), decltype(score)>(problem, scratch, stream); });
}

}  // namespace jaxops::cuda
