// Every kernel. A file for an instruction set defines the vector layer, then includes this.

#if defined(__GNUC__)
#define UNROLL _Pragma("GCC unroll 16")
#else
#define UNROLL
#endif

// clang-format off
#include "lanes.inl"
#include "rows.inl"
#include "quantise.inl"
#include "matmul.inl"
// clang-format on

constexpr Kernels kernel_table(const char* name) {
  return {name, matmul, quantise, activate, add, multiply, affine, accumulate, dot, norm, rotate, softmax};
}
