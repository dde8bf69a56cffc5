// Finds the best few of a row of scores, as a beam search does for every beam at every step.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/kernels.h"

namespace cutaway {

// Returns the indices of the `count` highest values, the highest first. Of equal ones, the lowest index is
// first. No value may be NaN.
inline std::vector<int> highest(const Kernels& kernels, const float* x, int n, int count) {
  constexpr int kBlock = 256;
  const auto before = [x](int a, int b) { return x[a] > x[b] || (x[a] == x[b] && a < b); };
  count = std::clamp(count, 0, n);
  std::vector<int> best;  // a heap, with the worst on top
  for (int start = 0; count > 0 && start < n; start += kBlock) {
    const int end = std::min(n, start + kBlock);
    // Most blocks hold nothing better than the worst so far, and the kernel says so quickly.
    if (int(best.size()) == count && kernels.maximum(x + start, end - start) <= x[best[0]]) continue;
    for (int index = start; index < end; ++index) {
      if (int(best.size()) == count) {
        if (!(x[index] > x[best[0]])) continue;
        std::pop_heap(best.begin(), best.end(), before);
        best.pop_back();
      }
      best.push_back(index);
      std::push_heap(best.begin(), best.end(), before);
    }
  }
  std::sort_heap(best.begin(), best.end(), before);
  return best;
}

}  // namespace cutaway
