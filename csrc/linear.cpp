// Linear layers: the threads share out the output columns, and every task covers all of the rows.
#include "ops.h"

namespace cutaway {
namespace {

size_t round_up(size_t count, size_t unit) { return (count + unit - 1) / unit * unit; }

Weights of_expert(Weights weights, int expert) {
  Panels& panels = weights.panels;
  const size_t columns = round_up(weights.outputs, kPanel);
  const size_t element = panels.format == Format::int8 ? 1 : panels.format == Format::float32 ? 4 : 2;
  panels.data = static_cast<const char*>(panels.data) + expert * columns * panels.depth * element;
  if (panels.scales) panels.scales += expert * columns;
  if (weights.bias) weights.bias += size_t(expert) * weights.outputs;
  return weights;
}

}  // namespace

void Linear::run(Step& step) const {
  const Kernels& kernels = *step.kernels;
  const Matrix x = step[in], y = step[out], z = other ? step[*other] : Matrix{};
  if (y.rows == 0) return;

  const bool int8 = weights.panels.format == Format::int8;
  const size_t row_groups = int8 ? weights.panels.depth / kGroup : 0;
  Group* groups = step.groups.take(x.rows * row_groups);
  float* shifts = step.floats.take(x.rows);
  if (int8 || norm) {
    step.each_row(x, [&](int row) {
      if (norm) norm->run_row(step, row);
      if (int8) kernels.quantise(x.row(row), weights.factors, groups + row * row_groups, x.width);
      if (weights.mean) shifts[row] = kernels.dot(x.row(row), weights.mean, x.width);
    });
  }

  // The rows in the order in which they are multiplied: by expert, if there are experts.
  const auto row_at = [&](int place) { return weights.experts ? step.routing.slots[place] : place; };
  const void** inputs = step.inputs.take(x.rows);
  float** outputs = step.outputs.take(x.rows);
  for (int place = 0; place < x.rows; ++place) {
    const int row = row_at(place);
    inputs[place] = int8 ? static_cast<const void*>(groups + row * row_groups) : x.row(row);
    outputs[place] = y.row(row);
  }

  // One or two rows need wide tiles. More are better cut finely, so that the threads end together.
  const int span = (x.rows <= 2 || weights.experts ? 4 : 2) * kPanel, spans = (y.width + span - 1) / span;
  step.parallel(std::max(1, weights.experts) * spans, [&](int task, int) {
    const int expert = task / spans, first = task % spans * span, count = std::min(span, y.width - first);
    const int begin = weights.experts ? step.routing.starts[expert] : 0;
    const int end = weights.experts ? step.routing.starts[expert + 1] : x.rows;
    if (begin == end) return;
    const Weights own = of_expert(weights, expert);
    kernels.matmul(inputs + begin, outputs + begin, end - begin, own.panels, first, first + count);
    for (int place = begin; place < end; ++place) {
      const int row = row_at(place);
      float* result = outputs[place] + first;
      if (own.mean) kernels.affine(result, 1, shifts[row], result, count);
      for (int i = 0; i < own.outlier_count; ++i)
        kernels.accumulate(own.outlier_weights + size_t(i) * own.outputs + first, x.row(row)[own.outliers[i]],
                           result, count);
      if (own.bias) kernels.add(result, own.bias + first, result, count);
      if (function != Function::none) kernels.activate(result, function, result, count);
      if (other) (multiply ? kernels.multiply : kernels.add)(result, z.row(row) + first, result, count);
    }
  });
}

}  // namespace cutaway
