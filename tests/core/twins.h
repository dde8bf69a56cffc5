// Slow twins of the arithmetic, in doubles and whole numbers, which share no code with the kernels.
#pragma once

#include <algorithm>

#include "check.h"

inline double slow_function(Function function, double x) {
  switch (function) {
    case Function::gelu:
      return x * std::erfc(-x / std::sqrt(2.0)) / 2;
    case Function::gelu_tanh:
      return x * (1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))) / 2;
    case Function::relu:
      return std::max(0.0, x);
    case Function::quick_gelu:
      return x / (1 + std::exp(-1.702 * x));
    case Function::squared_relu:
      return x > 0 ? x * x : 0;
    case Function::sigmoid:
      return 1 / (1 + std::exp(-x));
    case Function::silu:
      return x / (1 + std::exp(-x));
    case Function::tanh:
      return std::tanh(x);
    default:
      return x;
  }
}

constexpr Function kFunctions[] = {Function::none,       Function::gelu,         Function::gelu_tanh,
                                   Function::relu,       Function::silu,         Function::tanh,
                                   Function::quick_gelu, Function::squared_relu, Function::sigmoid};
constexpr Format kFloatFormats[] = {Format::float32, Format::float16, Format::bfloat16};

inline double slow_float16(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  return (bits >> 15 ? -1 : 1) * std::ldexp(exponent ? 1024 + fraction : 2 * fraction, exponent - 25);
}

inline double slow_bfloat16(uint16_t bits) {
  const int exponent = bits >> 7 & 255, fraction = bits & 127;
  return (bits >> 15 ? -1 : 1) * std::ldexp(exponent ? 128 + fraction : 2 * fraction, exponent - 134);
}

// Entry (i, j) of the Hadamard matrix.
inline int slow_sign(int i, int j) { return __builtin_parity(i & j) ? -1 : 1; }

inline std::vector<double> slow_softmax(std::vector<double> x) {
  const double top = *std::max_element(x.begin(), x.end());
  double sum = 0;
  for (double& value : x) sum += value = std::exp(value - top);
  for (double& value : x) value /= sum;
  return x;
}

// Which of a row's octets input k is in.
inline int octet_of(int k) { return k / 16 * 2 + k / 2 % 2; }

// A stack of random matrices, as values and in panels. In int8 they are whole numbers, to be scaled.
struct TestMatrix {
  TestMatrix(Format format, int depth, int outputs, int stack = 1)
      : format(format),
        depth(depth),
        columns(stack * ((outputs + kPanel - 1) / kPanel * kPanel)),
        element(format >= Format::int8      ? 1
                : format == Format::float32 ? 4
                                            : 2),
        values(size_t(columns) * depth),
        stride(format == Format::int4 ? depth / kGroup * kInt4Block : depth * kPanel),
        bytes(columns / kPanel * stride * element),
        scales(random_floats(columns, 0.01f)) {
    const Floats floats = random_floats(values.size());
    for (int c = 0; c < columns; ++c) {
      for (int k = 0; k < depth; ++k) {
        const int sign = random_below(2) << 15;
        if (format == Format::float32) set(c, k, floats[c * depth + k], &floats[c * depth + k]);
        if (format == Format::float16) set_half(c, k, sign | (0x2c00 + random_below(0x1000)));
        if (format == Format::bfloat16) set_half(c, k, sign | (0x3d80 + random_below(0x200)));
        if (format == Format::int8) set_whole(c, k, random_below(139) - 69);  // 69 is kWeightOctet / sqrt(8)
        if (format == Format::int4) set_nibble(c, k, c % 5 ? random_below(16) : 15);
      }
    }
  }

  void set_half(int c, int k, uint16_t bits) {
    set(c, k, format == Format::float16 ? slow_float16(bits) : slow_bfloat16(bits), &bits);
  }
  void set_whole(int c, int k, int value) {
    values[c * depth + k] = value;
    bytes[c / kPanel * kPanel * depth + k / 4 * 4 * kPanel + c % kPanel * 4 + k % 4] = uint8_t(value + 128);
  }
  // A group's first input also chooses its scale.
  void set_nibble(int c, int k, int level) {
    uint8_t* block = &bytes[c / kPanel * stride + k / kGroup * kInt4Block];
    uint16_t bits = 0x3b00 + random_below(0x100);
    uint8_t* scale = block + kPanel * kGroup / 2 + 2 * (c % kPanel);
    k % kGroup ? std::memcpy(&bits, scale, 2) : std::memcpy(scale, &bits, 2);
    values[c * depth + k] = (level - 7.5) * slow_bfloat16(bits);
    block[k % (kGroup / 2) / 4 * 4 * kPanel + c % kPanel * 4 + k % 4] |= level
                                                                         << (k % kGroup < kGroup / 2 ? 0 : 4);
  }
  void set(int c, int k, double value, const void* stored) {
    values[c * depth + k] = value;
    std::memcpy(&bytes[((c / kPanel * depth + k) * kPanel + c % kPanel) * element], stored, element);
  }

  Panels panels() const {
    return {bytes.data(), format, depth, stride, kPanel, format == Format::int8 ? scales.data() : nullptr};
  }

  double times(const float* x, int c) const {
    double sum = 0;
    for (int k = 0; k < depth; ++k) sum += x[k] * values[c * depth + k];
    return sum;
  }

  int32_t times(const Group& group, int index, int c) const {
    int32_t sum = 0;
    for (int k = 0; k < kGroup; ++k) sum += group.values[k] * int32_t(values[c * depth + index * kGroup + k]);
    return sum;
  }

  double times(const Group* groups, int c) const {
    double sum = 0;
    if (format == Format::int4) {
      for (int k = 0; k < depth; ++k)
        sum += groups[k / kGroup].values[k % kGroup] * values[c * depth + k] * groups[k / kGroup].scale;
      return sum;
    }
    for (int g = 0; g < depth / kGroup; ++g) sum += double(times(groups[g], g, c)) * groups[g].scale;
    return sum * scales[c];
  }

  Format format;
  int depth, columns, element;
  std::vector<double> values;  // [column][input]
  size_t stride;
  std::vector<uint8_t> bytes;
  Floats scales;
};
