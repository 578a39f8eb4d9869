// Writes a result past the cache, if it would not stay there.
#pragma once

#include <cstring>

#include "cpu/prefetch.h"
#include "cpu/simd.h"

namespace jaxops::cpu::JAXOPS_ISA {

// The narrowest vectors have no streaming store.
inline bool suits_streaming(int64_t result_bytes) { return kVectorBytes > 16 && result_bytes > (24 << 20); }

// Of at least a cache line. The thread must call `finish_streaming` later.
inline void stream_bytes(char* to, const char* from, int64_t bytes) {
  int64_t i = -reinterpret_cast<uintptr_t>(to) % kLineBytes;
  if (i) std::memcpy(to, from, i);
  for (const int64_t end = i + (bytes - i) / kLineBytes * kLineBytes; i < end; i += kVectorBytes) {
    stream(to + i, *reinterpret_cast<const char (*)[kVectorBytes]>(from + i));
  }
  if (i < bytes) std::memcpy(to + i, from + i, bytes - i);
}

}  // namespace jaxops::cpu::JAXOPS_ISA
