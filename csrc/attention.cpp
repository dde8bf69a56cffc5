// Attention over each sequence's own cache. Its two products use the kernel of the linear layers.
#include "ops.h"

namespace cutaway {
namespace {

constexpr int kBlock = 24;  // queries whose scores are held at once

float* values_of(const Sequence& sequence, const Heads& heads, int shared) {
  if (heads.cross)
    return sequence.source_cache + (heads.offset + size_t(shared) * heads.size) * sequence.source_capacity;
  return sequence.cache +
         ((sequence.kept ? heads.offset : 0) + size_t(shared) * heads.size) * sequence.capacity;
}

// K is stored after V. The kernel reads whole panels, and so may read past the end of a narrow V, but never
// past the end of the cache.
float* keys_of(const Sequence& sequence, const Heads& heads, int shared) {
  return values_of(sequence, heads, heads.shared + shared);
}

int key_count(const Sequence& sequence, const Heads& heads) {
  return heads.cross ? sequence.source_tokens : sequence.past + sequence.tokens;
}

// One thread's unit of work: some queries of one sequence that read the same key and value head. Queries are
// numbered token by token, and head by head within a token, from the sequence's first row in the op's
// buffers.
struct Task {
  const Sequence* sequence;
  int shared, first_row, begin, end;
};

// Splits the queries into tasks. The list is valid until this thread's next call, which reuses it.
const std::vector<Task>& tasks_for(const Step& step, const Heads& heads, const int64_t* rows, int count) {
  static thread_local std::vector<Task> tasks;
  tasks.clear();
  int first_row = 0;
  for (const Sequence& sequence : step.sequences) {
    const int end_row = std::lower_bound(rows, rows + count, sequence.first_row + sequence.tokens) - rows;
    const int queries = (end_row - first_row) * (heads.queries / heads.shared);
    for (int shared = 0; shared < heads.shared; ++shared)
      for (int begin = 0; begin < queries; begin += kBlock)
        tasks.push_back({&sequence, shared, first_row, begin, std::min(begin + kBlock, queries)});
    first_row = end_row;
  }
  return tasks;
}

// Computes attention for one task's queries, over the keys in [first_, last_).
class Block {
 public:
  Block(const Attend& op, const Step& step, const Task& task)
      : op_(op), kernels_(*step.kernels), task_(task) {
    const Sequence& sequence = *task.sequence;
    const Matrix x = step[op.in], y = step[op.out];
    const int group = op.heads.queries / op.heads.shared;
    for (int query = task.begin; query < task.end; ++query, ++count_) {
      const int row = task.first_row + query / group, head = task.shared * group + query % group;
      heads_[count_] = head;
      positions_[count_] = sequence.past + step.selections[op.selection][row] - sequence.first_row;
      in_[count_] = x.row(row) + head * (x.width / op.heads.queries);
      out_[count_] = y.row(row) + head * (y.width / op.heads.queries);
    }
    last_ = key_count(sequence, op.heads);
    if (!op.scale || !op.mixes) return;
    // When all of attention runs as one op, its scores are never output. So it can skip the keys that the
    // mask hides from all of these queries.
    for (const Stage& stage : op.stages) {
      if (const Mask* mask = std::get_if<Mask>(&stage)) {
        first_ = mask->first_seen(positions_[0]) / kPanel * kPanel;
        last_ = positions_[count_ - 1] + 1;
      }
    }
  }

  // `scratch` has kBlock rows, `stride` apart, for scores that are not the op's output.
  void run(float* scratch, size_t stride) const {
    float* scores[kBlock];
    for (int i = 0; i < count_; ++i) scores[i] = op_.mixes ? scratch + i * stride : out_[i];
    if (op_.scale) score(scores);
    for (int i = 0; i < count_; ++i) {
      if (!op_.scale) std::copy_n(in_[i], last_, scores[i]);
      ScoreRow row{&kernels_, scores[i], first_, last_, heads_[i], positions_[i], op_.scale.value_or(1)};
      for (const Stage& stage : op_.stages) std::visit([&](const auto& kind) { kind.run(row); }, stage);
      row.scaled();
    }
    if (op_.mixes) mix(scores);
  }

 private:
  void score(float* const* scores) const {
    const int size = op_.heads.size;
    const Panels keys{keys_of(*task_.sequence, op_.heads, task_.shared), Format::float32, size,
                      size_t(size) * kPanel, kPanel};
    const void* rows[kBlock];
    std::copy_n(in_, count_, rows);
    kernels_.matmul(rows, scores, count_, keys, first_, last_);
  }

  void mix(float* const* weights) const {
    const size_t size = op_.heads.size;
    const Panels values{values_of(*task_.sequence, op_.heads, task_.shared) + first_ * size, Format::float32,
                        last_ - first_, kPanel, size};
    const void* rows[kBlock];
    for (int i = 0; i < count_; ++i) rows[i] = weights[i] + first_;
    kernels_.matmul(rows, out_, count_, values, 0, size);
  }

  const Attend& op_;
  const Kernels& kernels_;
  const Task& task_;
  float *in_[kBlock], *out_[kBlock];
  int heads_[kBlock], positions_[kBlock];
  int count_ = 0, first_ = 0, last_;
};

}  // namespace

void Remember::run(Step& step) const {
  const Matrix k = step[key], v = step[value];
  const auto store = [&](int task, int) {
    const Sequence& sequence = step.sequences[task / heads.shared];
    const int shared = task % heads.shared, column = shared * heads.size;
    float *keys = keys_of(sequence, heads, shared), *values = values_of(sequence, heads, shared);
    for (int token = 0; token < sequence.tokens; ++token) {
      const size_t row = sequence.first_row + token, position = sequence.past + token;
      std::copy_n(v.row(row) + column, heads.size, values + position * heads.size);
      const float* from = k.row(row) + column;
      float* lane = keys + position / kPanel * heads.size * kPanel + position % kPanel;
      for (int i = 0; i < heads.size; ++i) lane[i * kPanel] = from[i];
    }
  };
  step.parallel(step.sequences.size() * heads.shared, store);
}

void Attend::run(Step& step) const {
  const std::vector<Task>& tasks = tasks_for(step, heads, step.selections[selection], step[out].rows);
  size_t room = 0;
  for (const Sequence& sequence : step.sequences) room = std::max<size_t>(room, key_count(sequence, heads));
  // An odd number of cache lines, so that rows do not evict each other.
  room = ((room / kPanel + 1) | 1) * kPanel;
  float* scratch = step.floats.take(step.threads * kBlock * room);

  step.parallel(tasks.size(), [&](int index, int thread) {
    Block(*this, step, tasks[index]).run(scratch + thread * kBlock * room, room);
  });
}

}  // namespace cutaway
