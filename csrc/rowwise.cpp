// The ops that work on each row independently.
#include "ops.h"

namespace cutaway {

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

void Join::run(Step& step) const {
  const Matrix a = step[in], b = step[other], y = step[out];
  const auto join = multiply ? step.kernels->multiply : step.kernels->add;
  step.each_row(y, [&](int row) { join(a.row(row), b.row(row), y.row(row), y.width); });
}

void Rotate::run(Step& step) const {
  const Matrix x = step[in], angles = step[turns], y = step[out];
  step.each_row(y, [&](int row) {
    for (int column = 0; column < y.width; column += angles.width)
      step.kernels->rotate(x.row(row) + column, angles.row(row), y.row(row) + column, angles.width);
  });
}

void Gather::run(Step& step) const {
  const Matrix x = step[in], y = step[out];
  step.each_row(y,
                [&](int row) { std::copy_n(x.row(step.selections[selection][row]), y.width, y.row(row)); });
}

}  // namespace cutaway
