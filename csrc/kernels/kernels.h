// The arithmetic that is compiled once for each instruction set.
//
// Within one set, each output is summed in the same order whatever rows it is computed with, so
// batched, cached and chunked runs agree bit for bit.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cutaway {

constexpr int kPanel = 16;  // output columns that are stored, and computed, side by side
constexpr int kGroup = 64;  // inputs that are rotated together, and share an int8 scale

constexpr int kInt4Block = kPanel * (kGroup / 2 + 2);

enum class Format { float32, float16, bfloat16, int8, int4 };
enum class Function { none, gelu, gelu_tanh, quick_gelu, relu, squared_relu, silu, sigmoid, tanh };

// A matrix's columns in panels. In a float format, input k of column c is element
// (c / kPanel) * stride + k * step + c % kPanel. In int8, a panel is [depth / 4][kPanel][4] bytes,
// each a weight plus 128, and `scales` has one entry for each column.
//
// In int4, a panel has kInt4Block bytes for each group of inputs: [kGroup / 8][kPanel][4] bytes, and then a
// bfloat16 scale for each column. A byte's low half is for an input in the group's first half, and its high
// half for the input kGroup / 2 later. Each holds a weight plus 7.5.
struct Panels {
  const void* data;
  Format format;
  int depth;
  size_t stride;
  size_t step;
  const float* scales = nullptr;
};

// kGroup inputs of one row in int8. Two bounds let AVX2 work in 16 bits, exactly:
// - The two values of each adjacent pair sum to at most 128 in size, so their products cannot saturate.
// - In each run of 16, the even pairs make one octet and the odd pairs another. An octet's Euclidean
//   length is at most kInputOctet, and that of the weights that it meets is at most kWeightOctet, so
//   their dot product fits, by the Cauchy-Schwarz inequality.
struct Group {
  int8_t values[kGroup];
  // Cancel the 128 that was added to each weight. Their meaning depends on the instruction set.
  int32_t offsets[4];
  float scale;
  float total;  // of the values
};

constexpr int kWeightOctet = 196, kInputOctet = INT16_MAX / kWeightOctet;

// The steps that are applied to the rows of a matrix product afterwards, in this order. Any pointer may be
// null.
struct Finish {
  const float* shifts;  // one for each row, added to all of it
  // A second, thin product that is added: [row][terms] by [terms][width].
  const float *term_inputs, *term_weights;
  int terms, width;
  const float* bias;
  Function function;
  const float* const* others;  // rows that are added, or multiplied
  bool multiply;
  float factor;
};

struct Kernels {
  const char* name;

  // out[r][c] = in[r] . column c, for c in [first, last). `first` is a multiple of kPanel.
  // in[r] points to floats, or to Groups if the weights are int8 or int4.
  void (*matmul)(const void* const* in, float* const* out, int rows, const Panels& weights, int first,
                 int last);
  // Works in place, on the same columns of rows [begin, end).
  void (*finish)(float* const* out, int begin, int end, const Finish& how, int first, int last);
  // Multiplies by `factors`, rotates each group with a Hadamard matrix, and rounds.
  void (*quantise)(const float* x, const float* factors, Group* out, int n);

  // Rounds to float16. Numbers that are too large become the largest that it holds.
  void (*narrow)(const float* x, uint16_t* out, int n);

  void (*activate)(const float* x, Function function, float* out, int n);
  void (*add)(const float* a, const float* b, float* out, int n);
  void (*multiply)(const float* a, const float* b, float* out, int n);
  void (*affine)(const float* x, float factor, float shift, float* out, int n);
  void (*accumulate)(const float* x, float factor, float* out, int n);  // out += x * factor
  float (*dot)(const float* a, const float* b, int n);
  // LayerNorm if `centre`, else RMSNorm. `bias` may be null.
  void (*norm)(const float* x, const float* weight, const float* bias, float epsilon, bool centre, float* out,
               int n);
  // Turns (x[i], x[i + n/2]) by an angle; `turns` holds n/2 cosines, then n/2 sines.
  void (*rotate)(const float* x, const float* turns, float* out, int n);
  // out = softmax(x * factor). `sink` is one more score, whose share is dropped. It is -infinity for none.
  void (*softmax)(const float* x, float factor, float sink, float* out, int n);
  void (*log_softmax)(const float* x, float* out, int n);
  float (*maximum)(const float* x, int n);
};

// Returns the instruction sets that this CPU can run, fastest first, in a list that ends with null.
const Kernels* const* available_kernels();

}  // namespace cutaway
