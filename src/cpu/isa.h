// The run-time choice among the builds of each CPU kernel.
#pragma once

#include <atomic>

namespace jaxops::cpu {

enum class Isa { baseline, avx2, avx512 };

inline Isa best_isa() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return Isa::baseline;
  }
  bool has_avx512 =
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return has_avx512 ? Isa::avx512 : Isa::avx2;
#else
  return Isa::baseline;
#endif
}

inline std::atomic<Isa> active_isa = Isa::baseline;

}  // namespace jaxops::cpu

// Declares a kernel in the namespace of each instruction set.
#define JAXOPS_DECLARE_KERNEL(...) \
  namespace baseline {             \
  __VA_ARGS__;                     \
  }                                \
  namespace avx2 {                 \
  __VA_ARGS__;                     \
  }                                \
  namespace avx512 {               \
  __VA_ARGS__;                     \
  }

// The build of a kernel to call.
#ifdef __x86_64__
#define JAXOPS_ACTIVE_KERNEL(name) \
  (active_isa == Isa::avx512 ? avx512::name : active_isa == Isa::avx2 ? avx2::name : baseline::name)
#else
#define JAXOPS_ACTIVE_KERNEL(name) baseline::name
#endif
