// Whole ops against their slow twins, and bit for bit however their work is cut up.
#include "ops.h"

#include <numeric>

#include "bench.h"
#include "twins.h"

namespace {

// A Linear with every part that can be fused into it.
struct Layer {
  static constexpr int kInputs = 70, kOutputs = 83;
  static constexpr int32_t kOutliers[] = {69, 3};

  Layer(Format format, Function function)
      : int8(format == Format::int8), function(function), matrix(format, int8 ? 128 : kInputs, kOutputs) {}

  Weights weights() const {
    if (!int8) return {matrix.panels(), kOutputs, 0, bias.data()};
    return {matrix.panels(),        kOutputs, 0, bias.data(), factors.data(), mean.data(), kOutliers,
            outlier_weights.data(), 2};
  }

  // Returns the norm's output, then the layer's.
  std::pair<Floats, Floats> run(const Kernels& kernels, int threads, int rows, const float* x, const float* z,
                                bool fused) const {
    Bench step(kernels, threads);
    const View in = step.add(rows, kInputs, x), other = step.add(rows, kOutputs, z);
    const View normed = step.add(rows, kInputs), out = step.add(rows, kOutputs);
    const Norm norm{in, normed, gain.data(), nullptr, kInputs, 1e-5f, true};
    if (fused) {
      Linear{normed, out, weights(), norm, function, other, multiply(), 0.3f}.run(step);
    } else {
      norm.run(step);
      Linear{normed, out, weights(), {}, Function::none, {}}.run(step);
      Activate{out, out, function}.run(step);
      Join{out, other, out, multiply()}.run(step);
      Scale{out, out, 0.3f}.run(step);
    }
    return {step.owned[normed.buffer], step.owned[out.buffer]};
  }

  void check(const Kernels& kernels, const float* x, const float* z, const float* result) const {
    Group groups[2];
    if (int8) kernels.quantise(x, factors.data(), groups, kInputs);
    for (int c = 0; c < kOutputs; ++c) {
      double sum = bias[c] + (int8 ? matrix.times(groups, c) : matrix.times(x, c));
      if (int8) {
        sum += std::inner_product(mean.begin(), mean.end(), x, 0.0);
        for (int i = 0; i < 2; ++i) sum += x[kOutliers[i]] * outlier_weights[i * kOutputs + c];
      }
      sum = slow_function(function, sum);
      CHECK_NEAR(result[c] / 0.3f, multiply() ? sum * z[c] : sum + z[c], 2e-5);
    }
  }

  bool multiply() const { return int(function) % 2; }

  bool int8;
  Function function;
  TestMatrix matrix;
  Floats gain = random_floats(kInputs), bias = random_floats(kOutputs), factors = random_floats(128, 0.2f),
         mean = random_floats(kInputs), outlier_weights = random_floats(2 * kOutputs);
};

}  // namespace

TEST(op_linear_is_right_and_the_same_fused_or_not_batched_or_not_on_any_threads, const Kernels& kernels) {
  for (Function function : kFunctions) {
    for (Format format : {Format::int8, kFloatFormats[int(function) % 3]}) {
      const Layer layer(format, function);
      const int rows = function == Function::gelu ? 131 : 7, in = Layer::kInputs, out = Layer::kOutputs;
      const Floats x = random_floats(rows * in), z = random_floats(rows * out);
      const auto [normed, y] = layer.run(kernels, 3, rows, x.data(), z.data(), true);
      CHECK(layer.run(kernels, 1, rows, x.data(), z.data(), false).second == y);
      for (int row = 0; row < rows; ++row)
        layer.check(kernels, &normed[row * in], &z[row * out], &y[row * out]);
      for (int count : {1, 2}) {
        const int row = rows - count;
        const Floats few = layer.run(kernels, 2, count, &x[row * in], &z[row * out], true).second;
        CHECK(same_bits(few.data(), &y[row * out], few.size()));
      }
    }
  }
}

TEST(op_experts_mix_the_heaviest_two, const Kernels& kernels) {
  constexpr int kExperts = 5, kInputs = 64, kOutputs = 40, kColumns = 48;
  for (Format format : {Format::int8, Format::bfloat16}) {
    for (int rows : {1, 13}) {
      const TestMatrix matrix(format, kInputs, kOutputs, kExperts);
      const Floats x = random_floats(rows * kInputs), logits = random_floats(rows * kExperts, 3);
      const Floats bias = random_floats(kExperts * kOutputs), factors(kInputs, 0.1f);
      Bench step(kernels, 3);
      const View route = step.add(rows, kExperts), copies = step.add(2 * rows, kInputs);
      const View each = step.add(2 * rows, kOutputs), out = step.add(rows, kOutputs);
      Route{step.add(rows, kExperts, logits.data()), route, 2, true}.run(step);
      Dispatch{step.add(rows, kInputs, x.data()), route, copies, 2}.run(step);
      Linear{copies, each,           {matrix.panels(), kOutputs, kExperts, bias.data(), factors.data()},
             {},     Function::none, {}}
          .run(step);
      Combine{each, route, out, 2}.run(step);

      for (int row = 0; row < rows; ++row) {
        const float *own = &logits[row * kExperts], *in = &x[row * kInputs];
        int order[kExperts] = {0, 1, 2, 3, 4};
        std::sort(order, order + kExperts, [&](int a, int b) { return own[a] > own[b]; });
        const std::vector<double> shares = slow_softmax({own[order[0]], own[order[1]]});
        Group group;
        kernels.quantise(in, factors.data(), &group, kInputs);
        for (int c = 0; c < kOutputs; ++c) {
          double sum = 0;
          for (int rank : {0, 1}) {
            const int column = order[rank] * kColumns + c;
            const double product =
                format == Format::int8 ? matrix.times(&group, column) : matrix.times(in, column);
            sum += shares[rank] * (product + bias[order[rank] * kOutputs + c]);
          }
          CHECK_NEAR(step[out].row(row)[c], sum, 1e-5);
        }
      }
    }
  }
}
