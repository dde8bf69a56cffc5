// The ops of linear attention. Each reads a sequence's tokens in order, and carries a state between steps.
#include "ops.h"

namespace cutaway {

void Convolve::run(Step& step) const {
  constexpr int kColumns = 256;  // in one task
  const Matrix x = step[in], y = step[out];
  const int spans = (x.width + kColumns - 1) / kColumns, held = size - 1;
  step.parallel(step.sequences.size() * spans, [&](int task, int) {
    const Sequence& sequence = step.sequences[task / spans];
    const int first = task % spans * kColumns, count = std::min(kColumns, x.width - first);
    // A token of this step, or with a negative number one of those before it, which are in the state.
    const auto input = [&](int token) {
      if (token >= 0) return x.row(sequence.first_row + token) + first;
      return sequence.at(place).data + size_t(held + token) * x.width + first;
    };
    for (int token = 0; token < sequence.tokens; ++token) {
      float* sum = y.row(sequence.first_row + token) + first;
      std::fill_n(sum, count, 0.0f);
      for (int back = std::min(held, sequence.past + token); back >= 0; --back) {
        const float *term = input(token - back), *factors = weight + size_t(held - back) * x.width + first;
        for (int i = 0; i < count; ++i) sum[i] += term[i] * factors[i];
      }
    }
    if (!sequence.kept) return;
    for (int back = std::min(held, sequence.end()); back > 0; --back)
      std::copy_n(input(sequence.tokens - back), count, input(-back));
  });
}

void Decay::run(Step& step) const {
  const Matrix x = step[in], y = step[out];
  step.each_row(y, [&](int row) {
    for (int head = 0; head < y.width; ++head) {
      const float sum = x.row(row)[head] + bias[head];
      y.row(row)[head] = -std::exp(rate[head]) * (sum > 20 ? sum : std::log1p(std::exp(sum)));
    }
  });
}

void DeltaRule::run(Step& step) const {
  const Kernels& kernels = *step.kernels;
  const Matrix q = step[query], k = step[key], v = step[value], y = step[out];
  const Matrix decays = step[decay], strengths = step[strength];
  const int heads = decays.width, key_size = k.width / key_heads, size = v.width / heads;
  // For each thread: a state, for a sequence that keeps none, and one value.
  const size_t state_size = size_t(key_size) * size, room = state_size + size;
  float* scratch = step.floats.take(step.threads * room);

  step.parallel(step.sequences.size() * heads, [&](int task, int thread) {
    const Sequence& sequence = step.sequences[task / heads];
    const int head = task % heads, column = head / (heads / key_heads) * key_size;
    float *own = scratch + thread * room, *change = own + state_size;
    float* state = sequence.kept ? sequence.at(place).data + head * state_size : own;
    if (sequence.past == 0) std::fill_n(state, state_size, 0.0f);
    const auto read = [&](const float* at, float* result) {
      // The product reads whole panels, and what follows this state is another thread's.
      const int whole = size / kPanel * kPanel;
      const void* row = at;
      kernels.matmul(&row, &result, 1, {state, Format::float32, key_size, kPanel, size_t(size)}, 0, whole);
      std::fill(result + whole, result + size, 0.0f);
      for (int i = 0; i < key_size && whole < size; ++i)
        kernels.accumulate(state + size_t(i) * size + whole, at[i], result + whole, size - whole);
    };
    for (int row = sequence.first_row; row < sequence.first_row + sequence.tokens; ++row) {
      const float *address = k.row(row) + column, beta = strengths.row(row)[head];
      kernels.affine(state, std::exp(decays.row(row)[head]), 0, state, state_size);
      read(address, change);
      kernels.affine(change, -beta, 0, change, size);
      kernels.accumulate(v.row(row) + head * size, beta, change, size);
      for (int i = 0; i < key_size; ++i)
        kernels.accumulate(change, address[i], state + size_t(i) * size, size);
      float* result = y.row(row) + head * size;
      read(q.row(row) + column, result);
      kernels.affine(result, scale, 0, result, size);
    }
  });
}

}  // namespace cutaway
