// Includes every kernel. Each instruction set's file first defines its vector layer (the SIMD types and
// operations that the kernels are written in), and then includes this.

// clang-format off
#include "lanes.inl"
#include "rows.inl"
#include "quantise.inl"
#include "matmul.inl"
// clang-format on

constexpr Kernels kernel_table(const char* name) {
  return {name,   matmul,     finish, quantise, narrow, activate, add,         multiply,
          affine, accumulate, dot,    norm,     rotate, softmax,  log_softmax, maximum};
}
