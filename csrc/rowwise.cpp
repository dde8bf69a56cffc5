// The ops that work on each row independently, and the mean of rows.
#include "ops.h"

namespace cutaway {
namespace {

// The same as the kernel `rotate`, on the pairs (x[2i], x[2i + 1]).
void rotate_adjacent(const float* x, const float* turns, float* out, int n) {
  for (int i = 0; i < n / 2; ++i) {
    const float left = x[2 * i], right = x[2 * i + 1], cos = turns[i], sin = turns[n / 2 + i];
    out[2 * i] = left * cos - right * sin;
    out[2 * i + 1] = right * cos + left * sin;
  }
}

}  // namespace

void Norm::run_row(const Step& step, int row) const {
  const Matrix x = step[in], y = step[out];
  for (int column = 0; column < y.width; column += size)
    step.kernels->norm(x.row(row) + column, weight, bias, epsilon, centre, y.row(row) + column, size);
}

void Norm::run(Step& step) const {
  step.each_row(step[out], [&](int row) { run_row(step, row); });
}

void Activate::run(Step& step) const {
  const Matrix x = step[in], y = step[out];
  step.each_row(y, [&](int row) { step.kernels->activate(x.row(row), function, y.row(row), y.width); });
}

void Scale::run(Step& step) const {
  const Matrix x = step[in], y = step[out];
  step.each_row(y, [&](int row) { step.kernels->affine(x.row(row), factor, 0, y.row(row), y.width); });
}

void Clamp::run(Step& step) const {
  const Matrix x = step[in], y = step[out];
  step.each_row(y, [&](int row) {
    std::transform(
        x.row(row), x.row(row) + y.width, y.row(row),
        [low = low, high = high, shift = shift](float one) { return std::clamp(one, low, high) + shift; });
  });
}

void ScaleRows::run(Step& step) const {
  const Matrix x = step[in], by = step[factors], y = step[out];
  step.each_row(y, [&](int row) { step.kernels->affine(x.row(row), *by.row(row), 0, y.row(row), y.width); });
}

void Join::run(Step& step) const {
  const Matrix a = step[in], b = step[other], y = step[out];
  const auto join = multiply ? step.kernels->multiply : step.kernels->add;
  step.each_row(y, [&](int row) { join(a.row(row), b.row(row), y.row(row), y.width); });
}

void Rotate::run(Step& step) const {
  const Matrix x = step[in], angles = step[turns], y = step[out];
  step.each_row(y, [&](int row) {
    if (angles.width < size) std::copy_n(x.row(row), y.width, y.row(row));
    const auto rotate = interleaved ? rotate_adjacent : step.kernels->rotate;
    for (int column = start; column < y.width; column += size)
      rotate(x.row(row) + column, angles.row(row), y.row(row) + column, angles.width);
  });
}

void Append::run(Step& step) const {
  const Matrix x = step[in], shared = step[other], y = step[out];
  const int size = x.width / heads;
  step.each_row(y, [&](int row) {
    float* next = y.row(row);
    for (int head = 0; head < heads; ++head)
      next = std::copy_n(shared.row(row), shared.width, std::copy_n(x.row(row) + head * size, size, next));
  });
}

void Average::run(Step& step) const {
  const Matrix x = step[in], y = step[out];
  step.parallel(y.rows, [&](int index, int) {
    const Sequence& sequence = step.sequences[index];
    std::fill_n(y.row(index), y.width, 0.0f);
    for (int token = 0; token < sequence.tokens; ++token)
      step.kernels->accumulate(x.row(sequence.first_row + token), 1.0f / sequence.tokens, y.row(index),
                               y.width);
  });
}

void Gather::run(Step& step) const {
  const Matrix x = step[in], y = step[out];
  step.each_row(y,
                [&](int row) { std::copy_n(x.row(step.selections[selection][row]), y.width, y.row(row)); });
}

}  // namespace cutaway
