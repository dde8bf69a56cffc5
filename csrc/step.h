// What the ops of one step work on. Python plans the buffers, and checks every size and index.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/kernels.h"
#include "pool.h"

namespace cutaway {

struct Matrix {
  float* data;
  int rows, width;
  size_t stride;

  float* row(int index) const { return data + index * stride; }
};

// Some columns of one of the step's buffers. A width of 0 is all of them.
struct View {
  int buffer, column, width;
};

// One block of a sequence's cache, which serves all the layers of one kind. cache.h has the layout.
struct Part {
  float* data = nullptr;
  int room = 0;  // how many tokens it can hold, a multiple of kPanel; 0 for states, which have a fixed size
  int base = 0;  // the position of the first of them, also a multiple of kPanel
};

// Where a layer keeps its numbers: in which part, and after how many that earlier layers keep for a token.
struct Place {
  int part;
  size_t offset;
};

// Packed sequences lie end to end in the rows of a buffer.
struct Sequence {
  int first_row, tokens;
  int past;  // tokens already in the cache
  const Part* parts;
  bool kept;  // if not, there is one part, which is scratch space for one attention at a time
  // For an encoder-decoder: the cache that cross-attention reads, which holds every token of the source.
  Part source = {};
  int source_tokens = 0;

  int end() const { return past + tokens; }
  // Returns the part that holds a place, with `data` moved on to that place.
  Part at(Place place) const {
    if (!kept) return parts[0];
    Part part = parts[place.part];
    part.data += place.offset * std::max(part.room, 1);
    return part;
  }
};

// The experts that the latest dispatch chose. A slot is row * active + rank.
struct Routing {
  std::vector<int> chosen;  // for each slot
  std::vector<int> slots;   // sorted by expert
  std::vector<int> starts;  // of each expert's run of `slots`, and the end of the last
};

// Scratch memory that grows and never shrinks, so that later steps allocate nothing.
template <class T>
class Scratch {
 public:
  T* take(size_t count) {
    if (items_.size() < count) items_.resize(count);
    return items_.data();
  }

 private:
  std::vector<T> items_;
};

struct Step {
  const Kernels* kernels;
  int threads;
  std::vector<Matrix> buffers;
  std::vector<Sequence> sequences;
  std::vector<Part> parts;  // those of every sequence
  // A buffer may hold only some of the packed rows. Each selection lists which, ascending.
  std::vector<const int64_t*> selections;

  Routing routing;
  Scratch<float> floats;
  Scratch<int> indices;
  Scratch<Group> groups;
  Scratch<const void*> inputs;
  Scratch<float*> outputs;

  Matrix operator[](View view) const {
    const Matrix& whole = buffers[view.buffer];
    return {whole.data + view.column, whole.rows, view.width ? view.width : whole.width, whole.stride};
  }

  template <class Task>
  void parallel(int count, const Task& task) const {
    Pool::instance().run(count, threads, task);
  }

  // Calls body(row) for each row, in batches big enough to be worth another thread's while.
  template <class Body>
  void each_row(const Matrix& matrix, const Body& body) const {
    const int batch = std::max(1, 4096 / matrix.width);
    parallel((matrix.rows + batch - 1) / batch, [&](int index, int) {
      for (int row = index * batch; row < std::min(matrix.rows, (index + 1) * batch); ++row) body(row);
    });
  }
};

}  // namespace cutaway
