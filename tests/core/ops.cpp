// Whole ops against their slow twins, and bit for bit however their work is cut up.
#include "ops.h"

#include <deque>
#include <numeric>

#include "twins.h"

namespace {

// A step that owns its buffers.
struct Bench : Step {
  Bench(const Kernels& set, int thread_count) : Step() { kernels = &set, threads = thread_count; }

  View add(int rows, int width, const float* values = nullptr) {
    owned.push_back(values ? Floats(values, values + rows * width) : Floats(rows * width, NAN));
    buffers.push_back({owned.back().data(), rows, width, size_t(width)});
    return {int(buffers.size()) - 1, 0, 0};
  }

  std::deque<Floats> owned;
};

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

// One sequence's attention. Each row holds its queries, then its keys, then its values.
struct Attention {
  Heads heads;
  bool causal;
  int window;
  std::vector<float> slopes = {};   // ALiBi's, if there are any
  std::vector<float> offsets = {};  // the table of an OffsetBias that reaches kFarthest, if there is one
  static constexpr int kFarthest = 20;

  int mixed() const { return heads.queries * heads.size; }
  int shared() const { return heads.shared * heads.size; }
  int width() const { return mixed() + 2 * shared(); }
  Floats empty_cache(int capacity) const { return Floats((heads.offset + 2 * shared()) * capacity, NAN); }

  Floats run(const Kernels& kernels, int threads, const float* x, const std::vector<Sequence>& sequences,
             bool fused) const {
    Bench step(kernels, threads);
    step.sequences = sequences;
    const int rows = sequences.back().first_row + sequences.back().tokens,
              all = step.add(rows, width(), x).buffer;
    std::vector<int64_t> every(rows);
    std::iota(every.begin(), every.end(), 0);
    step.selections = {every.data()};
    Remember{{all, mixed(), shared()}, {all, mixed() + shared(), shared()}, heads}.run(step);
    View last{all, 0, mixed()};
    std::vector<Stage> stages{Softmax{}};
    if (causal) stages.insert(stages.begin(), Mask{window});
    if (!slopes.empty()) stages.insert(stages.begin(), Alibi{slopes});
    if (!offsets.empty()) stages.insert(stages.begin(), OffsetBias{offsets, kFarthest});
    const auto attend = [&](std::optional<float> scale, const std::vector<Stage>& run, bool mixes) {
      const View out = step.add(rows, mixes ? mixed() : heads.queries * sequences[0].capacity);
      Attend{last, out, heads, 0, scale, run, mixes}.run(step);
      last = out;
    };
    attend(0.3f, fused ? stages : std::vector<Stage>{}, fused);
    if (!fused) {
      for (const Stage& stage : stages) attend({}, {stage}, false);
      attend({}, {}, true);
    }
    return step.owned.back();
  }

  void check(const float* x, int tokens, const float* result) const {
    for (int token = 0; token < tokens; ++token) {
      for (int head = 0; head < heads.queries; ++head) {
        const float* query = x + token * width() + head * heads.size;
        const float* keys = x + mixed() + head / (heads.queries / heads.shared) * heads.size;
        const int from = window ? std::max(0, token + 1 - window) : 0, to = causal ? token + 1 : tokens;
        std::vector<double> scores;
        for (int key = from; key < to; ++key)
          scores.push_back(0.3 * std::inner_product(query, query + heads.size, keys + key * width(), 0.0));
        for (int key = from; key < to && !slopes.empty(); ++key)
          scores[key - from] -= slopes[head] * std::abs(token - key);
        for (int key = from; key < to && !offsets.empty(); ++key)
          scores[key - from] += offsets[head * (2 * kFarthest + 1) + kFarthest +
                                        std::clamp(key - token, -kFarthest, kFarthest)];
        const std::vector<double> weights = slow_softmax(scores);
        for (int i = 0; i < heads.size; ++i) {
          double sum = 0;
          for (int key = from; key < to; ++key)
            sum += weights[key - from] * keys[key * width() + shared() + i];
          CHECK_NEAR(result[token * mixed() + head * heads.size + i], sum, 2e-6);
        }
      }
    }
  }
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

TEST(op_attention_is_right_and_the_same_in_stages_in_a_batch_and_through_a_cache, const Kernels& kernels) {
  constexpr int kTokens = 70, kCapacity = 80;
  for (const Attention& attention : {Attention{{2, 2, 64, 0}, true, 0},
                                     Attention{{2, 1, 6, 0}, true, 21, {0.5f, 0.0625f}},
                                     {{3, 1, 6, 5}, true, 19},
                                     {{2, 1, 20, 0}, true, 0},
                                     {{2, 1, 6, 0}, true, 30, {}, random_floats(2 * 41)},
                                     {{2, 2, 6, 0}, false, 0, {}, random_floats(2 * 41)},
                                     {{1, 1, 40, 0}, false, 0}}) {
    const int width = attention.width(), mixed = attention.mixed();
    const Floats x = random_floats((5 + kTokens) * width);
    const float* own = &x[5 * width];
    Floats cache = attention.empty_cache(kCapacity), spare = cache;
    const Sequence whole{0, kTokens, 0, kCapacity, cache.data(), true};
    const Floats y = attention.run(kernels, 1, own, {whole}, true);
    attention.check(own, kTokens, y.data());
    CHECK(attention.run(kernels, 2, own, {whole}, false) == y);

    const Floats batched = attention.run(
        kernels, 3, x.data(),
        {{0, 5, 0, kCapacity, spare.data(), true}, {5, kTokens, 0, kCapacity, cache.data(), false}}, true);
    CHECK(same_bits(&batched[5 * mixed], y.data(), y.size()));

    if (!attention.causal) continue;
    cache = attention.empty_cache(kCapacity);
    int past = 0;
    for (int tokens : {1, 2, 14, 1, 30, 19, 1, 2}) {
      const Floats part = attention.run(kernels, 2, own + past * width,
                                        {{0, tokens, past, kCapacity, cache.data(), true}}, true);
      CHECK(same_bits(part.data(), &y[past * mixed], part.size()));
      past += tokens;
    }
  }
}

TEST(op_cross_attention_reads_the_source_that_an_earlier_step_stored, const Kernels& kernels) {
  constexpr int kSource = 21, kCapacity = 32, kQueries = 3;
  const Attention attention{{2, 1, 20, 7, true}, false, 0};
  const int width = attention.width(), mixed = attention.mixed();
  const Floats x = random_floats(kSource * width);
  Floats cache = attention.empty_cache(kCapacity);
  const Sequence source{0, kSource, 0, kCapacity, nullptr, false, cache.data(), kSource, kCapacity};
  const Floats y = attention.run(kernels, 2, x.data(), {source}, false);
  attention.check(x.data(), kSource, y.data());

  // The queries of a later step get the same answers, whatever their own positions are.
  Bench step(kernels, 2);
  step.sequences = {{0, kQueries, 40, 48, nullptr, true, cache.data(), kSource, kCapacity}};
  const int64_t rows[] = {0, 1, 2};
  step.selections = {rows};
  const View queries{step.add(kQueries, width, x.data()).buffer, 0, mixed}, out = step.add(kQueries, mixed);
  Attend{queries, out, attention.heads, 0, 0.3f, {Softmax{}}, true}.run(step);
  CHECK(same_bits(step.owned.back().data(), y.data(), kQueries * mixed));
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
