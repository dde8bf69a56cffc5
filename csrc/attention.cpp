// Attention over each sequence's own cache. Its two products use the kernel of the linear layers.
#include <numeric>

#include "ops.h"

namespace cutaway {
namespace {

constexpr int kBlock = 24;        // queries whose scores are held at once
constexpr size_t kLongRow = 256;  // keys enough to be worth dividing among threads

// Where one KV head's values and keys are, and the position of the first token that they hold.
struct HeadCache {
  float *values, *keys;
  int base;
};

// Returns how many floats' room a head of that size takes for each token.
size_t floats_for(const Heads& heads, int size) { return heads.halves ? (size + 1) / 2 : size; }

// Returns that room as a count of stored numbers.
size_t stored_size(const Heads& heads, int size) { return floats_for(heads, size) * (heads.halves ? 2 : 1); }

Format format_of(const Heads& heads) { return heads.halves ? Format::float16 : Format::float32; }

// K is stored after V. The kernel reads whole panels, and so may read past the end of a narrow V, but never
// past the end of the cache.
HeadCache cache_of(const Sequence& sequence, const Heads& heads, size_t shared) {
  Part part = heads.cross ? sequence.source : sequence.at(heads.place);
  if (heads.cross) part.data += heads.place.offset * part.room;
  const size_t value = floats_for(heads, heads.value_size), key = floats_for(heads, heads.key_size);
  return {part.data + shared * value * part.room,
          part.data + (heads.shared * value + shared * key) * part.room, part.base};
}

// Writes a key into its lane of a panel.
template <class Stored>
void store_key(const Stored* key, int size, float* panel, size_t lane) {
  Stored* first = reinterpret_cast<Stored*>(panel) + lane;
  for (int i = 0; i < size; ++i) first[i * kPanel] = key[i];
}

int key_count(const Sequence& sequence, const Heads& heads) {
  return heads.cross ? sequence.source_tokens : sequence.end();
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
    // The beams of a search read one source, so they share their cross-attention's tasks.
    const bool is_last = &sequence == &step.sequences.back();
    if (heads.cross && !is_last && (&sequence + 1)->source.data == sequence.source.data) continue;
    const int end_row = std::lower_bound(rows, rows + count, sequence.first_row + sequence.tokens) - rows;
    const int queries = (end_row - first_row) * (heads.queries / heads.shared);
    for (int shared = 0; shared < heads.shared; ++shared)
      for (int begin = 0; begin < queries; begin += kBlock)
        tasks.push_back({&sequence, shared, first_row, begin, std::min(begin + kBlock, queries)});
    first_row = end_row;
  }
  return tasks;
}

// One of several nearly equal parts of a range.
struct Share {
  int part = 0, parts = 1;

  // Returns where it begins and ends in [0, count), which is divided at multiples of `unit`.
  std::pair<int, int> of(int count, int unit) const {
    const int64_t units = (count + unit - 1) / unit;
    const auto edge = [&](int index) { return std::min<int>(count, units * index / parts * unit); };
    return {edge(part), edge(part + 1)};
  }
};

// Computes attention for one task's queries, over the keys in [first_, last_).
class Block {
 public:
  // `scratch` has kBlock rows, `stride` apart, for scores that are not the op's output.
  Block(const Attend& op, const Step& step, const Task& task, float* scratch, size_t stride)
      : op_(op), kernels_(*step.kernels), cache_(cache_of(*task.sequence, op.heads, task.shared)) {
    const Sequence& sequence = *task.sequence;
    const Matrix x = step[op.in], y = step[op.out];
    const int group = op.heads.queries / op.heads.shared;
    for (int query = task.begin; query < task.end; ++query, ++count_) {
      const int row = task.first_row + query / group, head = task.shared * group + query % group;
      heads_[count_] = head;
      positions_[count_] = sequence.past + step.selections[op.selection][row] - sequence.first_row;
      in_[count_] = x.row(row) + head * (x.width / op.heads.queries);
      out_[count_] = y.row(row) + head * (y.width / op.heads.queries);
      scores_[count_] = op.mixes ? scratch + count_ * stride : out_[count_];
    }
    last_ = key_count(sequence, op.heads);
    if (!op.scale || !op.mixes) return;
    // When all of attention runs as one op, its scores are never output. So it can skip the keys that the
    // mask hides from all of these queries.
    for (const Stage& stage : op.stages) {
      if (const Mask* mask = std::get_if<Mask>(&stage)) {
        first_ = mask->first_seen(positions_[0]) / kPanel * kPanel;
        last_ = mask->end_of_seen(positions_[count_ - 1], last_);
      }
    }
  }

  // The three phases. Each can be divided into parts, which changes no bit of the result.

  // Keys that a window has dropped get a score of 0, until the mask hides them.
  void score(Share share) const {
    const int size = op_.heads.key_size, base = cache_.base, first = std::max(first_, base);
    const Panels keys{cache_.keys, format_of(op_.heads), size, stored_size(op_.heads, size) * kPanel, kPanel};
    const void* rows[kBlock];
    float* held[kBlock];
    for (int i = 0; i < count_; ++i) {
      rows[i] = in_[i];
      held[i] = scores_[i] + base;
      if (share.part == 0) std::fill(scores_[i] + first_, scores_[i] + first, 0.0f);
    }
    const auto [begin, end] = share.of(last_ - first, kPanel);
    kernels_.matmul(rows, held, count_, keys, first - base + begin, first - base + end);
  }

  void run_stages(Share share) const {
    const auto [begin, end] = share.of(count_, 1);
    for (int i = begin; i < end; ++i) {
      if (!op_.scale) std::copy_n(in_[i], last_, scores_[i]);
      ScoreRow row{&kernels_, scores_[i], first_, last_, heads_[i], positions_[i], op_.scale.value_or(1)};
      for (const Stage& stage : op_.stages) std::visit([&](const auto& kind) { kind.run(row); }, stage);
      row.scaled();
    }
  }

  void mix(Share share) const {
    const int size = op_.heads.value_size, first = std::max(first_, cache_.base);
    const float* start = cache_.values + (first - cache_.base) * floats_for(op_.heads, size);
    const Panels values{start, format_of(op_.heads), last_ - first, kPanel, stored_size(op_.heads, size)};
    const void* rows[kBlock];
    for (int i = 0; i < count_; ++i) rows[i] = scores_[i] + first;
    const auto [begin, end] = share.of(size, 2 * kPanel);
    kernels_.matmul(rows, out_, count_, values, begin, end);
  }

 private:
  const Attend& op_;
  const Kernels& kernels_;
  const HeadCache cache_;
  float *in_[kBlock], *out_[kBlock], *scores_[kBlock];
  int heads_[kBlock], positions_[kBlock];
  int count_ = 0, first_ = 0, last_;
};

}  // namespace

void Remember::run(Step& step) const {
  const Matrix k = step[key], v = step[value];
  int* first_rows = step.indices.take(step.sequences.size() + 1);
  first_rows[0] = 0;
  for (size_t i = 0; i < step.sequences.size(); ++i)
    first_rows[i + 1] = first_rows[i] + (recalled ? step.sequences[i].end() : step.sequences[i].tokens);
  const size_t key_room = floats_for(heads, heads.key_size), spacing = key_room + kPanel;
  float* scratch = step.floats.take(step.threads * spacing);
  const auto store = [&](int task, int thread) {
    uint16_t* narrowed = reinterpret_cast<uint16_t*>(scratch + thread * spacing);
    const int index = task / heads.shared, shared = task % heads.shared;
    const HeadCache cache = cache_of(step.sequences[index], heads, shared);
    size_t place = (recalled ? 0 : step.sequences[index].past) - cache.base;
    for (int row = first_rows[index]; row < first_rows[index + 1]; ++row, ++place) {
      const float *new_key = k.row(row) + shared * heads.key_size,
                  *new_value = v.row(row) + shared * heads.value_size;
      float* panel = cache.keys + place / kPanel * key_room * kPanel;
      float* slot = cache.values + place * floats_for(heads, heads.value_size);
      if (heads.halves) {
        step.kernels->narrow(new_value, reinterpret_cast<uint16_t*>(slot), heads.value_size);
        step.kernels->narrow(new_key, narrowed, heads.key_size);
        store_key(narrowed, heads.key_size, panel, place % kPanel);
      } else {
        std::copy_n(new_value, heads.value_size, slot);
        store_key(new_key, heads.key_size, panel, place % kPanel);
      }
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
  const int count = tasks.size();
  // Decoding has one task for each KV head, which may be too few to keep the threads equally busy.
  const int parts = step.threads / std::gcd(count, step.threads);
  const bool divides = parts > 1 && count < 2 * step.threads && room > kLongRow && scale && mixes;
  float* scratch = step.floats.take((divides ? count : step.threads) * kBlock * room);
  const auto block = [&](int index, int slot) {
    return Block(*this, step, tasks[index], scratch + slot * kBlock * room, room);
  };

  if (divides) {
    for (const auto phase : {&Block::score, &Block::run_stages, &Block::mix}) {
      step.parallel(count * parts, [&](int index, int) {
        (block(index / parts, index / parts).*phase)({index % parts, parts});
      });
    }
    return;
  }
  step.parallel(count, [&](int index, int thread) {
    const Block own = block(index, thread);
    if (scale) own.score({});
    own.run_stages({});
    if (mixes) own.mix({});
  });
}

}  // namespace cutaway
