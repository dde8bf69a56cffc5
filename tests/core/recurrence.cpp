// The ops of linear attention against slow twins, and bit for bit however a sequence is cut into steps.
#include "bench.h"
#include "twins.h"

namespace {

constexpr int kTokens = 12;

// Runs an op on a whole sequence with no cache, and then in steps. `add` adds it for some rows of `x`.
template <class Add>
Floats whole_and_in_steps(const Kernels& kernels, const Floats& x, size_t state_size, Add add) {
  const int width = x.size() / kTokens;
  Floats state(state_size, NAN);
  const Part part{state.data()};
  const auto run = [&](int past, int tokens, bool kept) {
    Bench step(kernels, kept ? 3 : 1);
    step.sequences = {{0, tokens, past, &part, kept}};
    add(step, step.add(tokens, width, &x[past * width]).buffer, tokens);
    return step.owned.back();
  };
  const Floats whole = run(0, kTokens, false);
  int past = 0;
  for (int tokens : {1, 1, 6, 2, 2}) {
    const Floats some = run(past, tokens, true);
    CHECK(same_bits(some.data(), &whole[past * whole.size() / kTokens], some.size()));
    past += tokens;
  }
  return whole;
}

}  // namespace

TEST(op_convolution_sums_the_last_tokens, const Kernels& kernels) {
  constexpr int kWidth = 300;
  for (int size : {1, 2, 4}) {
    const Floats x = random_floats(kTokens * kWidth), weight = random_floats(size * kWidth);
    const Floats y =
        whole_and_in_steps(kernels, x, 7 + (size - 1) * kWidth, [&](Bench& step, int in, int rows) {
          Convolve{{in, 0, 0}, step.add(rows, kWidth), weight.data(), size, {0, 7}}.run(step);
        });
    for (int i = 0; i < kTokens * kWidth; ++i) {
      double sum = 0;
      for (int back = 0; back < size && back <= i / kWidth; ++back)
        sum += double(x[i - back * kWidth]) * weight[(size - 1 - back) * kWidth + i % kWidth];
      CHECK_NEAR(y[i], sum, 1e-6);
    }
  }
}

TEST(op_delta_rule_corrects_its_state_at_each_key, const Kernels& kernels) {
  constexpr int kHeads = 4, kKeyHeads = 2, kKey = 5;
  for (int size : {3, 16, 20}) {
    const int keys = kKeyHeads * kKey, values = kHeads * size, gates = 2 * keys + values;
    const int width = gates + 2 * kHeads;
    const Floats x = random_floats(kTokens * width, 0.3f);
    const Floats y = whole_and_in_steps(kernels, x, kHeads * kKey * size, [&](Bench& step, int in, int rows) {
      const View q{in, 0, keys}, k{in, keys, keys}, v{in, 2 * keys, values};
      const View decay{in, gates, kHeads}, strength{in, gates + kHeads, kHeads};
      DeltaRule{q, k, v, decay, strength, step.add(rows, values), kKeyHeads, 0.5f, {}}.run(step);
    });
    for (int column = 0; column < values; ++column) {  // each column of a state is on its own
      const int head = column / size;
      double state[kKey] = {};
      for (int token = 0; token < kTokens; ++token) {
        const float *row = &x[token * width], *q = row + head / 2 * kKey, *k = q + keys;
        double held = 0, read = 0;
        for (int i = 0; i < kKey; ++i) held += (state[i] *= std::exp(row[gates + head])) * k[i];
        const double change = row[gates + kHeads + head] * (row[2 * keys + column] - held);
        for (int i = 0; i < kKey; ++i) read += (state[i] += k[i] * change) * q[i];
        CHECK_NEAR(y[token * values + column], 0.5 * read, 1e-6);
      }
    }
  }
}
