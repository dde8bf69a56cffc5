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

// min(max(in, low), high) + shift.
struct Clamp {
  View in, out;
  float low, high, shift;
  void run(Step& step) const;
};

// Multiplies each row by its own one number in `factors`.
struct ScaleRows {
  View in, factors, out;
  void run(Step& step) const;
};

// in + other, or in * other.
struct Join {
  View in, other, out;
  bool multiply;
  void run(Step& step) const;
};

// RoPE on each head of `size` columns. As many turn as `turns` has, from `start` on.
struct Rotate {
  View in, turns, out;
  int size, start;
  bool interleaved;
  void run(Step& step) const;
};

// Puts the whole of `other` after each of the heads of `in`.
struct Append {
  View in, other, out;
  int heads;
  void run(Step& step) const;
};

// The mean of each sequence's rows.
struct Average {
  View in, out;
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
  // For int8 and int4: the factors that multiply the inputs before they are rotated, and the mean that was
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

// cache.cpp

// Adds the step's rows to a strip of the cache, and gives a row for every token of each sequence so far.
// Those that a window has dropped are 0.
struct Recall {
  View in, out;
  Place place;
  void run(Step& step) const;
};

// attention.cpp

// One attention's heads, and where their keys and values are. cache.h has the layout.
struct Heads {
  int queries, shared, key_size, value_size;
  Place place;
  bool cross = false;   // whether the place is in the cache of the source
  bool halves = false;  // whether they are stored in float16
};

struct Remember {
  View key, value;
  Heads heads;
  bool recalled = false;  // whether there is a row for every token so far, as Recall gives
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
  bool sigmoid = false;  // in place of the softmax
  float scale = 1;
  // The experts come from the best `active_groups`, each judged by the sum of its `judged_by` best scores.
  int groups = 1, active_groups = 1, judged_by = 1;
  std::vector<float> bias = {};  // added to the scores for the choice alone; it may be empty
  void run(Step& step) const;
};

// Sets the step's routing, and copies each row once for each of its experts.
struct Dispatch {
  View in, route, out;
  int active;
  bool weighted = false;
  void run(Step& step) const;
};

struct Combine {
  View in, route, out;
  int active;
  bool weighted = true;
  void run(Step& step) const;
};

// recurrence.cpp

// A causal convolution of each column. Its state is the last size - 1 rows.
struct Convolve {
  View in, out;
  const float* weight;  // [size][column], with the oldest token first
  int size;
  Place place;
  void run(Step& step) const;
};

// -exp(rate) * softplus(in + bias), with a rate and a bias for each column.
struct Decay {
  View in, out;
  std::vector<float> rate, bias;
  void run(Step& step) const;
};

// The gated delta rule. Its state is [head][key column][value column], and `decay` is a logarithm.
struct DeltaRule {
  View query, key, value, decay, strength, out;
  int key_heads;
  float scale;
  Place place;
  void run(Step& step) const;
};

using Op =
    std::variant<Norm, Activate, Scale, Clamp, ScaleRows, Join, Rotate, Append, Average, Gather, Linear,
                 Recall, Remember, Attend, Route, Dispatch, Combine, Convolve, Decay, DeltaRule>;

}  // namespace cutaway
