// The stages of attention that its kernel can run itself. Each rewrites one query's scores in place.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <variant>
#include <vector>

#include "kernels/kernels.h"

namespace cutaway {

// One query's scores, for the keys in [first, last).
struct ScoreRow {
  const Kernels* kernels;
  float* scores;  // indexed by the key's position
  int first, last;
  int head, position;  // the query's
  // What the scores have yet to be multiplied by. The softmax does that in a pass that it makes anyway.
  float factor;

  // Does the pending multiplication. A stage calls this before it reads or adds to the scores.
  float* scaled() {
    if (factor != 1) kernels->affine(scores + first, factor, 0, scores + first, last - first);
    factor = 1;
    return scores;
  }
};

struct Alibi {
  std::vector<float> slopes;  // one for each query head

  void run(ScoreRow& row) const {
    float* scores = row.scaled();
    const float slope = slopes[row.head];
    const int position = row.position, last = row.last;
    for (int key = row.first; key < last; ++key) scores[key] -= slope * std::abs(position - key);
  }
};

// Adds a number that depends on the head, and on how far the key is from the query.
struct OffsetBias {
  // For each query head: a number for each value of key - query, from -farthest to +farthest. Keys that are
  // farther away take the number at that end.
  std::vector<float> table;
  int farthest;

  void run(ScoreRow& row) const {
    float* scores = row.scaled();
    const float* middle = table.data() + size_t(row.head) * (2 * farthest + 1) + farthest;
    const int begin = std::clamp(row.position - farthest, row.first, row.last);
    const int end = std::clamp(row.position + farthest, begin, row.last);
    const Kernels& kernels = *row.kernels;
    kernels.affine(scores + row.first, 1, middle[-farthest], scores + row.first, begin - row.first);
    kernels.add(scores + begin, middle + (begin - row.position), scores + begin, end - begin);
    kernels.affine(scores + end, 1, middle[farthest], scores + end, row.last - end);
  }
};

// The causal mask.
struct Mask {
  int window;  // 0 means no sliding window

  int first_seen(int position) const { return window ? std::max(0, position + 1 - window) : 0; }
  void run(ScoreRow& row) const {
    std::fill(row.scores + row.first, row.scores + first_seen(row.position), -INFINITY);
    std::fill(row.scores + row.position + 1, row.scores + row.last, -INFINITY);
  }
};

struct Softmax {
  void run(ScoreRow& row) const {
    row.kernels->softmax(row.scores + row.first, row.factor, row.scores + row.first, row.last - row.first);
    row.factor = 1;
  }
};

using Stage = std::variant<Alibi, OffsetBias, Mask, Softmax>;

}  // namespace cutaway
