// Parallel loops on threads that someone else owns.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "common/portable.h"

namespace jaxops::cpu {

// By default, the calling thread alone.
struct Threads {
  int64_t count = 1;
  std::function<void(std::function<void()>)> schedule;

  template <class Pool>
  static Threads of(Pool& pool) {
    return {std::max<int64_t>(1, pool.num_threads()),
            [&pool](std::function<void()> task) { pool.Schedule(std::move(task)); }};
  }
};

// A body of this type spares compiling the loop again for each caller.
using Chunks = std::function<void(int64_t begin, int64_t end)>;

// Calls body(begin, end) on chunks that cover [0, size), each of at least `grain` items but for the last.
//
// The caller may itself run on the pool, with every other thread busy. So it claims chunks like any helper, and
// waits only for chunks that a running thread has claimed. A helper that starts late finds none and touches nothing.
template <class Body>
void parallel_for(const Threads& threads, int64_t size, int64_t grain, const Body& body) {
  constexpr int64_t kChunksPerThread = 16;
  int64_t chunk = std::max({int64_t{1}, grain, size / (threads.count * kChunksPerThread)});
  int64_t chunks = ceil_div(size, chunk);
  if (threads.count == 1 || chunks <= 1) return body(0, size);

  const int64_t workers = std::min(threads.count, chunks);
  struct Progress {
    std::vector<std::atomic<int64_t>> claimed;  // Of each worker's share.
    std::atomic<int64_t> finished;
    std::atomic<bool> failed;
    std::exception_ptr error;

    explicit Progress(int64_t workers) : claimed(workers) {}
  };
  auto progress = std::make_shared<Progress>(workers);
  // A worker starts on its own share, which its cache may hold from the last call, and then helps with the others.
  auto work = [=, &body](int64_t worker) {
    for (int64_t turn = 0; turn < workers; ++turn) {
      const int64_t share = (worker + turn) % workers;
      const int64_t first = share * chunks / workers, end = (share + 1) * chunks / workers;
      for (int64_t i; (i = first + progress->claimed[share]++) < end; ++progress->finished) {
        try {
          body(i * chunk, std::min(size, (i + 1) * chunk));
        } catch (...) {
          if (!progress->failed.exchange(true)) progress->error = std::current_exception();
        }
      }
    }
  };
  for (int64_t helper = 1; helper < workers; ++helper) threads.schedule([=] { work(helper); });
  work(0);
  while (progress->finished < chunks) std::this_thread::yield();
  if (progress->error) std::rethrow_exception(progress->error);
}

}  // namespace jaxops::cpu
