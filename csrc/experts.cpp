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

// Sets to -infinity the merits of all the experts outside the best groups. `spare` has room for a number for
// each group, and `chosen` for an index for each expert.
void keep_best_groups(const Route& route, float* merits, int n, float* spare, int* chosen) {
  const int size = n / route.groups, judged = std::min(route.judged_by, size);
  for (int group = 0; group < route.groups; ++group) {
    choose(merits + group * size, size, judged, chosen);
    spare[group] = 0;
    for (int rank = 0; rank < judged; ++rank) spare[group] += merits[group * size + chosen[rank]];
  }
  choose(spare, route.groups, route.active_groups, chosen);
  for (int group = 0; group < route.groups; ++group) {
    if (std::count(chosen, chosen + route.active_groups, group) == 0)
      std::fill_n(merits + group * size, size, -INFINITY);
  }
}

}  // namespace

void Route::run(Step& step) const {
  const Matrix x = step[in], y = step[out];
  const int n = y.width;
  float *shares = step.floats.take(3 * n), *merits = shares + n;
  int* chosen = step.indices.take(n);
  for (int row = 0; row < y.rows; ++row) {
    if (sigmoid)
      step.kernels->activate(x.row(row), Function::sigmoid, shares, n);
    else
      step.kernels->softmax(x.row(row), 1, -INFINITY, shares, n);
    // Without a bias, sigmoids are ranked by their logits, since large ones all round to 1.
    const bool by_logit = sigmoid && bias.empty() && active_groups == groups;
    std::copy_n(by_logit ? x.row(row) : shares, n, merits);
    if (!bias.empty()) step.kernels->add(merits, bias.data(), merits, n);
    if (active_groups < groups) keep_best_groups(*this, merits, n, merits + n, chosen);
    choose(merits, n, active, chosen);
    float total = 1e-20f;  // sigmoids may all be 0
    for (int rank = 0; rank < active; ++rank) total += shares[chosen[rank]];
    std::fill_n(y.row(row), n, 0.0f);
    for (int rank = 0; rank < active; ++rank)
      y.row(row)[chosen[rank]] = shares[chosen[rank]] / (normalise ? total : 1) * scale;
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

  step.each_row(y, [&](int slot) {
    std::copy_n(x.row(slot / active), y.width, y.row(slot));
    if (!weighted) return;
    const float weight = weights.row(slot / active)[step.routing.chosen[slot]];
    step.kernels->affine(y.row(slot), weight, 0, y.row(slot), y.width);
  });
}

void Combine::run(Step& step) const {
  const Matrix x = step[in], weights = step[route], y = step[out];
  step.each_row(y, [&](int row) {
    std::fill_n(y.row(row), y.width, 0.0f);
    for (int slot = row * active; slot < (row + 1) * active; ++slot) {
      const float weight = weighted ? weights.row(row)[step.routing.chosen[slot]] : 1;
      step.kernels->accumulate(x.row(slot), weight, y.row(row), y.width);
    }
  });
}

}  // namespace cutaway
