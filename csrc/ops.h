// The operations that a model is lowered to. They know of rows and kernels, never of models.
#pragma once

#include <optional>
#include <variant>

#include "stages.h"
#include "step.h"

namespace cutaway {

// rowwise.cpp

// Normalises each run of `size` columns.
struct Norm {
  View in, out;
  const float *weight, *bias;
  int size;
  float epsilon;
  bool centre;

  void run_row(const Step& step, int row) const;
  void run(Step& step) const;
};

struct Activate {
  View in, out;
  Function function;
  void run(Step& step) const;
};

struct Scale {
  View in, out;
  float factor;
  void run(Step& step) const;
};

// in + other, or in * other.
struct Join {
  View in, other, out;
  bool multiply;
  void run(Step& step) const;
};

// RoPE on each run of as many columns as `turns` has.
struct Rotate {
  View in, turns, out;
  void run(Step& step) const;
};

// Copies a selection of the packed rows.
struct Gather {
  View in, out;
  int selection;
  void run(Step& step) const;
};

// linear.cpp

struct Weights {
  Panels panels;
  int outputs;
  int experts = 0;  // if not 0, each array holds this many experts, and each row uses its own expert's
  const float* bias = nullptr;
  // For int8 only: the factors that multiply the inputs before they are rotated, and the mean that was
  // subtracted from every column of weights, whose product with the input is computed in float32.
  const float* factors = nullptr;
  const float* mean = nullptr;
  // Inputs that are multiplied in float32 too, and a row of weights for each.
  const int32_t* outliers = nullptr;
  const float* outlier_weights = nullptr;
  int outlier_count = 0;
};

// out = join(function(in W + bias), other) * factor, each part finished while it is still in the CPU's cache.
struct Linear {
  View in, out;
  Weights weights;
  std::optional<Norm> norm;  // a fused norm, which computes `in` in the same pass that quantises it
  Function function = Function::none;
  std::optional<View> other;
  bool multiply = false;
  float factor = 1;
  void run(Step& step) const;
};

// attention.cpp

// One attention's part of each cache: V as [kv_head][token][size], then K in panels of tokens, as
// [kv_head][token / kPanel][size][kPanel]. Both are then matrices that `matmul` can read in place.
struct Heads {
  int queries, shared, size;
  size_t offset;       // how many numbers per token the earlier layers keep in the cache
  bool cross = false;  // whether that is the cache of the source
};

struct Remember {
  View key, value;
  Heads heads;
  void run(Step& step) const;
};

// All of attention, from the queries to the mixed values, or any run of its stages. Between two runs a
// row is [head][key], with the keys padded alike for every sequence.
struct Attend {
  View in, out;
  Heads heads;
  int selection;
  std::optional<float> scale;  // if it is set, `in` holds queries, and the run begins by scoring them
  std::vector<Stage> stages;
  bool mixes;  // whether the run ends with the weighted sum of the values
  void run(Step& step) const;
};

// experts.cpp

struct Route {
  View in, out;
  int active;
  bool normalise;
  void run(Step& step) const;
};

// Sets the step's routing, and copies each row once for each of its experts.
struct Dispatch {
  View in, route, out;
  int active;
  void run(Step& step) const;
};

struct Combine {
  View in, route, out;
  int active;
  void run(Step& step) const;
};

using Op = std::variant<Norm, Activate, Scale, Join, Rotate, Gather, Linear, Remember, Attend, Route,
                        Dispatch, Combine>;

}  // namespace cutaway
