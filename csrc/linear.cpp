// Linear layers: the threads share out blocks of the output.
#include "ops.h"

namespace cutaway {
namespace {

constexpr int kBlockRows = 66;  // few enough to stay in the CPU's cache while the weights pass by

size_t round_up(size_t count, size_t unit) { return (count + unit - 1) / unit * unit; }

bool is_quantised(const Panels& panels) {
  return panels.format == Format::int8 || panels.format == Format::int4;
}

Weights of_expert(Weights weights, int expert) {
  Panels& panels = weights.panels;
  const size_t columns = round_up(weights.outputs, kPanel);
  const size_t element = is_quantised(panels) ? 1 : panels.format == Format::float32 ? 4 : 2;
  panels.data = static_cast<const char*>(panels.data) + expert * columns / kPanel * panels.stride * element;
  if (panels.scales) panels.scales += expert * columns;
  if (weights.bias) weights.bias += size_t(expert) * weights.outputs;
  return weights;
}

// Returns how many columns each task computes. For one or two rows, that is the width of their tile. More
// rows run faster in wider tasks, so long as there are enough tasks for the threads to finish together.
int span_for(int rows, int columns, int blocks, int threads) {
  if (rows <= 2) return 4 * kPanel;
  int span = 8 * kPanel;
  while (span > 2 * kPanel && int64_t(blocks) * (columns / span) < 16 * threads) span /= 2;
  return span;
}

}  // namespace

void Linear::run(Step& step) const {
  const Kernels& kernels = *step.kernels;
  const Matrix x = step[in], y = step[out], z = other ? step[*other] : Matrix{};
  if (y.rows == 0) return;

  const bool quantised = is_quantised(weights.panels);
  const size_t rows = x.rows, row_groups = quantised ? weights.panels.depth / kGroup : 0;
  const size_t terms = weights.outlier_count;
  Group* groups = step.groups.take(rows * row_groups);
  float *shifts = step.floats.take(rows * (1 + terms)), *outliers = shifts + rows;
  const void** inputs = step.inputs.take(rows);
  float **outputs = step.outputs.take(2 * rows), **others = outputs + rows;

  // `place` counts the rows in the order in which they are multiplied, which with experts is sorted by
  // expert.
  const auto prepare = [&](int place) {
    const int row = weights.experts ? step.routing.slots[place] : place;
    Group* own = groups + place * row_groups;
    inputs[place] = quantised ? static_cast<const void*>(own) : x.row(row);
    outputs[place] = y.row(row);
    if (other) others[place] = z.row(row);
    if (norm) norm->run_row(step, row);
    if (quantised) kernels.quantise(x.row(row), weights.factors, own, x.width);
    if (weights.mean) shifts[place] = kernels.dot(x.row(row), weights.mean, x.width);
    for (size_t i = 0; i < terms; ++i) outliers[place * terms + i] = x.row(row)[weights.outliers[i]];
  };
  if (quantised || norm) {
    step.each_row(x, prepare);
  } else {
    for (int place = 0; place < x.rows; ++place) prepare(place);
  }

  // Each expert's rows are a block.
  const int blocks = weights.experts ? weights.experts : (x.rows + kBlockRows - 1) / kBlockRows;
  const auto start_of = [&](int block) {
    return weights.experts ? step.routing.starts[block] : int(rows * block / blocks);
  };
  const int span = span_for(x.rows / blocks, y.width, blocks, step.threads);
  const int spans = (y.width + span - 1) / span;
  step.parallel(blocks * spans, [&](int task, int) {
    const int block = task / spans, begin = start_of(block), end = start_of(block + 1);
    if (begin == end) return;
    const int first = task % spans * span, last = std::min(first + span, y.width);
    const Weights own = of_expert(weights, weights.experts ? block : 0);
    kernels.matmul(inputs + begin, outputs + begin, end - begin, own.panels, first, last);
    const Finish how{own.mean ? shifts : nullptr,
                     outliers,
                     own.outlier_weights,
                     own.outlier_count,
                     own.outputs,
                     own.bias,
                     function,
                     other ? others : nullptr,
                     multiply,
                     factor};
    kernels.finish(outputs, begin, end, how, first, last);
  });
}

}  // namespace cutaway
