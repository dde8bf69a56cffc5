// What the tests of ops run them on.
#pragma once

#include <deque>

#include "check.h"
#include "ops.h"

// A step that owns its buffers.
struct Bench : Step {
  Bench(const Kernels& set, int thread_count) : Step() { kernels = &set, threads = thread_count; }

  View add(int rows, int width, const float* values = nullptr) {
    owned.push_back(values ? Floats(values, values + rows * width) : Floats(rows * width, NAN));
    buffers.push_back({owned.back().data(), rows, width, size_t(width)});
    return {int(buffers.size()) - 1, 0, 0};
  }

  std::deque<Floats> owned;
};
