// Choosing experts for each row, and bringing their outputs back together.
#include <numeric>

#include "ops.h"

namespace cutaway {
namespace {

// Writes the indices of the `active` largest of n weights, largest first. The indices are distinct and in
// range even if some weights are NaN.
void choose(const float* weights, int n, int active, int* chosen) {
  for (int rank = 0; rank < active; ++rank) {
    int best = -1;
    for (int expert = 0; expert < n; ++expert) {
      const bool better = best < 0 || weights[expert] > weights[best];
      if (better && std::find(chosen, chosen + rank, expert) == chosen + rank) best = expert;
    }
    chosen[rank] = best;
  }
}

}  // namespace

void Route::run(Step& step) const {
  const Matrix x = step[in], y = step[out];
  float* shares = step.floats.take(y.width);
  int* chosen = step.indices.take(active);
  for (int row = 0; row < y.rows; ++row) {
    step.kernels->softmax(x.row(row), 1, shares, y.width);
    choose(shares, y.width, active, chosen);
    float total = 0;
    for (int rank = 0; rank < active; ++rank) total += shares[chosen[rank]];
    std::fill_n(y.row(row), y.width, 0.0f);
    for (int rank = 0; rank < active; ++rank)
      y.row(row)[chosen[rank]] = shares[chosen[rank]] / (normalise ? total : 1);
  }
}

void Dispatch::run(Step& step) const {
  const Matrix x = step[in], weights = step[route], y = step[out];
  auto& [chosen, slots, starts] = step.routing;
  chosen.resize(y.rows);
  for (int row = 0; row < x.rows; ++row)
    choose(weights.row(row), weights.width, active, &chosen[row * active]);

  // A counting sort. Filling each run from its end leaves `starts` at the beginnings.
  starts.assign(weights.width + 1, 0);
  for (int expert : chosen) ++starts[expert];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  slots.resize(y.rows);
  for (int slot = y.rows; slot-- > 0;) slots[--starts[chosen[slot]]] = slot;

  step.each_row(y, [&](int slot) { std::copy_n(x.row(slot / active), y.width, y.row(slot)); });
}

void Combine::run(Step& step) const {
  const Matrix x = step[in], weights = step[route], y = step[out];
  step.each_row(y, [&](int row) {
    std::fill_n(y.row(row), y.width, 0.0f);
    for (int slot = row * active; slot < (row + 1) * active; ++slot)
      step.kernels->accumulate(x.row(slot), weights.row(row)[step.routing.chosen[slot]], y.row(row), y.width);
  });
}

}  // namespace cutaway
