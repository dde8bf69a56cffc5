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

// limit * tanh(score / limit).
struct SoftCap {
  float limit;

  void run(ScoreRow& row) const {
    float* scores = row.scaled() + row.first;
    row.kernels->affine(scores, 1 / limit, 0, scores, row.last - row.first);
    row.kernels->activate(scores, Function::tanh, scores, row.last - row.first);
    row.kernels->affine(scores, limit, 0, scores, row.last - row.first);
  }
};

struct Mask {
  int window;              // 0 means that a query sees every earlier key
  bool chunks = false;     // whether the windows are fixed, and do not slide
  bool two_sided = false;  // whether a window reaches as far ahead as it does back

  int first_seen(int position) const {
    return !window ? 0 : chunks ? position - position % window : std::max(0, position + 1 - window);
  }
  // Returns the key after the last one that a query sees, of `keys` in all.
  int end_of_seen(int position, int keys) const {
    return position + (two_sided ? std::min(window, keys - position) : 1);
  }
  void run(ScoreRow& row) const {
    std::fill(row.scores + row.first, row.scores + first_seen(row.position), -INFINITY);
    std::fill(row.scores + end_of_seen(row.position, row.last), row.scores + row.last, -INFINITY);
  }
};

struct Softmax {
  std::vector<float> sinks = {};  // one for each query head, or none

  void run(ScoreRow& row) const {
    float* scores = row.scores + row.first;
    const float sink = sinks.empty() ? -INFINITY : sinks[row.head];
    row.kernels->softmax(scores, row.factor, sink, scores, row.last - row.first);
    row.factor = 1;
  }
};

using Stage = std::variant<Alibi, OffsetBias, SoftCap, Mask, Softmax>;

}  // namespace cutaway
