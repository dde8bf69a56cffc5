// Which instruction sets this CPU can run.
#include "kernels.h"

namespace cutaway {

extern const Kernels portable_kernels, avx2_kernels;

const Kernels* const* available_kernels() {
#ifdef CUTAWAY_AVX2
  static const Kernels* const sets[] = {&avx2_kernels, &portable_kernels, nullptr};
  // Every CPU that has these two has F16C.
  return sets + (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? 0 : 1);
#else
  static const Kernels* const sets[] = {&portable_kernels, nullptr};
  return sets;
#endif
}

}  // namespace cutaway
