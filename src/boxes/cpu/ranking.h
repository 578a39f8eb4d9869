// Hands out an image's candidates in order, a batch at a time, so that those never reached are never sorted.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "boxes/nms_problem.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace jaxops::cpu::JAXOPS_ISA {

template <class Real, class Score>
class Ranking {
 public:
  using Key = typename Order<Score>::Key;
  using Range = typename Order<Score>::Range;

  Ranking(const NmsImage<Real, Score>& image, const Threads& threads)
      : image_(image), threads_(threads), untaken_(image.eligible) {}

  bool exhausted() const { return untaken_.empty(); }

  // The next keys, sorted: most likely a little more than `wanted`, unless fewer are left.
  std::vector<Key> next_batch(int64_t wanted) {
    Range batch{untaken_.first, estimate_last(wanted)};
    untaken_.first = batch.last + 1;
    std::vector<Key> keys = collect(batch, wanted);
    sort(keys);
    return keys;
  }

 private:
  static constexpr int kGroup = 64;  // Scores to a bit mask.

  // Picks the batch's last key from a sample. A poor pick costs time, never correctness.
  Key estimate_last(int64_t wanted) const {
    int64_t size = image_.candidates;
    if (2 * size < 3 * wanted) return untaken_.last;
    int64_t samples = std::min({size / 4, 160 * size / wanted, std::max<int64_t>(2048, size / 256)});
    if (samples < 32) return untaken_.last;
    uint64_t step = size / samples;
    std::vector<Key> keys(size / step);
    size_t found = 0;
    image_.visit_scores([&](auto* scores) {
      for (uint32_t i = 0; i < keys.size(); ++i) {
        // Jitter keeps the sample from falling in step with the classes or the anchors.
        int32_t candidate = i * step + (i * 0x9e3779b9u * step >> 32);
        keys[found] = Order<Score>::key(widen(scores[candidate * image_.score_stride]), candidate);
        found += untaken_.contains(keys[found]) && image_.is_valid(candidate);
      }
    });
    double expected = static_cast<double>(wanted) / step;
    size_t rank = expected + 2.5 * std::sqrt(expected) + 2;
    if (rank >= found) return untaken_.last;
    std::nth_element(keys.begin(), keys.begin() + rank, keys.begin() + found);
    return keys[rank];
  }

  // The keys in `range`, in order of index.
  std::vector<Key> collect(Range range, int64_t expected) const {
    constexpr int64_t kPart = 1 << 17;
    int64_t size = image_.candidates;
    std::vector<std::vector<Key>> parts(std::clamp<int64_t>(size / kPart, 1, threads_.count == 1 ? 1 : 256));
    int64_t count = parts.size();
    parallel_for(threads_, count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        std::vector<Key> keys;
        keys.reserve(std::min(2 * expected, size) / count);
        image_.visit_scores([&](auto* scores) { scan(scores, size * i / count, size * (i + 1) / count, range, keys); });
        parts[i] = std::move(keys);
      }
    });
    for (int64_t i = 1; i < count; ++i) parts[0].insert(parts[0].end(), parts[i].begin(), parts[i].end());
    return std::move(parts[0]);
  }

  template <class Stored>
  void scan(const Stored* scores, int32_t begin, int32_t end, Range range, std::vector<Key>& keys) const {
    const int64_t stride = image_.score_stride;
    const Vector<Score> floor = splat(Order<Score>::floor(range.last));
    Score buffer[kGroup];
    for (int32_t start = begin; start < end; start += kGroup) {
      const Stored* source = scores + start * stride;
      const Score* group = buffer;
      if (stride != 1 || end - start < kGroup) {
        int size = std::min(kGroup, end - start);
        for (int i = 0; i < size; ++i) buffer[i] = widen(source[i * stride]);
        std::fill(buffer + size, buffer + kGroup, -kInfinity<Score>);
      } else if constexpr (std::is_same_v<Stored, Score>) {
        group = source;
      } else {
        for (int i = 0; i < kGroup; ++i) buffer[i] = widen(source[i]);
      }

      uint64_t passed = 0;
      for (int i = 0; i < kGroup; i += kLanes<Score>) passed |= uint64_t{greater_lanes(load(group + i), floor)} << i;
      for (; passed; passed &= passed - 1) {
        int i = std::countr_zero(passed);
        Key key = Order<Score>::key(group[i], start + i);
        if (range.contains(key) && image_.is_valid(start + i)) keys.push_back(key);
      }
    }
  }

  // A radix sort on the leading bits in which the scores differ, which leaves few keys out of place. It is stable,
  // so ties stay in order of index.
  static void sort(std::vector<Key>& keys) {
    if (keys.size() < 32) return std::sort(keys.begin(), keys.end());
    using Bits = BitsOf<Score>;
    Bits low = ~Bits{0}, high = 0;
    for (Key key : keys) low = std::min<Bits>(low, key >> 32), high = std::max<Bits>(high, key >> 32);

    constexpr int kMaxDigitBits = 11;
    const int digit_bits = std::clamp<int>(std::bit_width(keys.size()) - 1, 7, kMaxDigitBits);
    const int rounds = keys.size() < 1 << 16 ? 1 : 2;  // Of two digits each.
    const int ignored = std::max<int>(0, std::bit_width(high - low) - 2 * digit_bits * rounds);
    auto leading = [=](Key key) { return (static_cast<Bits>(key >> 32) - low) >> ignored; };

    std::vector<Key> spare(keys.size());
    for (int round = 0; round < rounds; ++round) {
      const uint32_t digits = 1 << digit_bits, shift = 2 * digit_bits * round;
      auto minor = [=](Key key) { return leading(key) >> shift & (digits - 1); };
      auto major = [=](Key key) { return leading(key) >> shift >> digit_bits & (digits - 1); };
      uint32_t minor_starts[1 << kMaxDigitBits], major_starts[1 << kMaxDigitBits];
      std::fill_n(minor_starts, digits, 0), std::fill_n(major_starts, digits, 0);
      for (Key key : keys) ++minor_starts[minor(key)], ++major_starts[major(key)];
      std::exclusive_scan(minor_starts, minor_starts + digits, minor_starts, 0u);
      std::exclusive_scan(major_starts, major_starts + digits, major_starts, 0u);
      for (Key key : keys) spare[minor_starts[minor(key)]++] = key;
      for (Key key : spare) keys[major_starts[major(key)]++] = key;
    }

    for (auto end = keys.begin(); (end = std::is_sorted_until(end, keys.end())) != keys.end();) {
      auto begin = end;
      Bits shared = leading(*end);
      while (begin != keys.begin() && leading(begin[-1]) == shared) --begin;
      while (end != keys.end() && leading(*end) == shared) ++end;
      std::sort(begin, end);
    }
  }

  const NmsImage<Real, Score>& image_;
  const Threads& threads_;
  Range untaken_;
};

}  // namespace jaxops::cpu::JAXOPS_ISA
