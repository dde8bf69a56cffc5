// Attention and its caches against a slow twin, and bit for bit however the work is cut up.
#include <numeric>

#include "bench.h"
#include "cache.h"
#include "twins.h"

namespace {

constexpr int kTokens = 70, kRoom = 80;

// One sequence's attention. Each row holds its queries, then its keys, then its values.
struct Attention {
  Heads heads;
  std::optional<Mask> mask;
  std::vector<float> slopes = {};   // ALiBi's, if there are any
  std::vector<float> offsets = {};  // the table of an OffsetBias that reaches kFarthest, if there is one
  std::vector<float> sinks = {};
  float cap = 0;
  static constexpr int kFarthest = 20;

  int queries() const { return heads.queries * heads.key_size; }
  int keys() const { return heads.shared * heads.key_size; }
  int values() const { return heads.shared * heads.value_size; }
  int mixed() const { return heads.queries * heads.value_size; }
  int width() const { return queries() + keys() + values(); }
  Floats empty_cache(int room) const { return Floats((heads.place.offset + keys() + values()) * room, NAN); }

  std::vector<Stage> stages() const {
    std::vector<Stage> all;
    if (cap) all.push_back(SoftCap{cap});
    if (!offsets.empty()) all.push_back(OffsetBias{offsets, kFarthest});
    if (!slopes.empty()) all.push_back(Alibi{slopes});
    if (mask) all.push_back(*mask);
    all.push_back(Softmax{sinks});
    return all;
  }

  Floats run(const Kernels& kernels, int threads, const float* x, const std::vector<Sequence>& sequences,
             bool fused) const {
    Bench step(kernels, threads);
    step.sequences = sequences;
    const int rows = sequences.back().first_row + sequences.back().tokens;
    const int all = step.add(rows, width(), x).buffer;
    std::vector<int64_t> every(rows);
    std::iota(every.begin(), every.end(), 0);
    step.selections = {every.data()};
    Remember{{all, queries(), keys()}, {all, queries() + keys(), values()}, heads}.run(step);
    View last{all, 0, queries()};
    const auto attend = [&](std::optional<float> scale, const std::vector<Stage>& run, bool mixes) {
      const View out = step.add(rows, mixes ? mixed() : heads.queries * kRoom);
      Attend{last, out, heads, 0, scale, run, mixes}.run(step);
      last = out;
    };
    attend(0.3f, fused ? stages() : std::vector<Stage>{}, fused);
    if (!fused) {
      for (const Stage& stage : stages()) attend({}, {stage}, false);
      attend({}, {}, true);
    }
    return step.owned.back();
  }

  bool sees(int token, int key) const {
    if (!mask) return true;
    if (mask->two_sided) return std::abs(token - key) < mask->window;
    if (mask->chunks) return key <= token && key / mask->window == token / mask->window;
    return key <= token && (!mask->window || token - key < mask->window);
  }

  void check(const float* x, int tokens, const float* result) const {
    for (int token = 0; token < tokens; ++token) {
      for (int head = 0; head < heads.queries; ++head) {
        const int shared = head / (heads.queries / heads.shared);
        const float* query = x + token * width() + head * heads.key_size;
        std::vector<double> scores;
        for (int key = 0; key < tokens; ++key) {
          const float* own = x + key * width() + queries() + shared * heads.key_size;
          double score = 0.3 * std::inner_product(query, query + heads.key_size, own, 0.0);
          if (cap) score = cap * std::tanh(score / cap);
          if (!slopes.empty()) score -= slopes[head] * std::abs(token - key);
          if (!offsets.empty())
            score += offsets[head * (2 * kFarthest + 1) + kFarthest +
                             std::clamp(key - token, -kFarthest, kFarthest)];
          scores.push_back(sees(token, key) ? score : -INFINITY);
        }
        if (!sinks.empty()) scores.push_back(sinks[head]);
        const std::vector<double> weights = slow_softmax(scores);
        for (int i = 0; i < heads.value_size; ++i) {
          double sum = 0;
          for (int key = 0; key < tokens; ++key)
            sum += weights[key] * x[key * width() + queries() + keys() + shared * heads.value_size + i];
          CHECK_NEAR(result[token * mixed() + head * heads.value_size + i], sum, heads.halves ? 2e-3 : 2e-6);
        }
      }
    }
  }
};

}  // namespace

TEST(op_attention_is_right_and_the_same_in_stages_in_a_batch_and_through_a_cache, const Kernels& kernels) {
  for (const Attention& attention : {Attention{{2, 2, 64, 64, {}}, Mask{0}},
                                     {{2, 1, 6, 6, {}}, Mask{21}, {0.5f, 0.0625f}},
                                     {{3, 1, 6, 6, {0, 5}}, Mask{19}},
                                     {{2, 1, 20, 7, {}}, Mask{0}, {}, {}, {1.5f, -2}, 0.8f},
                                     {{2, 1, 6, 6, {}}, Mask{30}, {}, random_floats(2 * 41)},
                                     {{2, 2, 6, 10, {}}, Mask{25, true}},
                                     {{4, 2, 7, 19, {0, 3}, false, true}, Mask{21}},
                                     {{2, 2, 6, 6, {}}, Mask{9, false, true}},
                                     {{2, 2, 6, 6, {}}, {}, {}, random_floats(2 * 41)},
                                     {{1, 1, 40, 40, {}}, {}}}) {
    const int width = attention.width(), mixed = attention.mixed();
    const Floats x = random_floats((5 + kTokens) * width);
    const float* own = &x[5 * width];
    Floats cache = attention.empty_cache(kRoom), spare = cache;
    const Part part{cache.data(), kRoom}, other{spare.data(), kRoom};
    const Sequence whole{0, kTokens, 0, &part, true};
    const Floats y = attention.run(kernels, 1, own, {whole}, true);
    attention.check(own, kTokens, y.data());
    CHECK(attention.run(kernels, 2, own, {whole}, false) == y);

    const Floats batched =
        attention.run(kernels, 3, x.data(), {{0, 5, 0, &other, true}, {5, kTokens, 0, &part, false}}, true);
    CHECK(same_bits(&batched[5 * mixed], y.data(), y.size()));

    if (!attention.mask || attention.mask->two_sided) continue;
    // Before each step, the cache drops the panels that the window has left.
    const Heads& heads = attention.heads;
    std::vector<Strip> strips(heads.place.offset, {1, false});
    const auto floats = [&](int size) { return heads.halves ? (size + 1) / 2 : size; };
    strips.insert(strips.end(), heads.shared, {floats(heads.value_size), false});
    strips.insert(strips.end(), heads.shared, {floats(heads.key_size), true});
    for (bool fused : {true, false}) {
      std::fill(cache.begin(), cache.end(), NAN);
      Part held = part;
      int past = 0;
      for (int tokens : {1, 2, 14, 1, 30, 19, 1, 2}) {
        const Part moved{cache.data(), kRoom, attention.mask->first_seen(past) / kPanel * kPanel};
        copy_tokens(strips.data(), strips.size(), held, moved, moved.base, past, 2);
        held = moved;
        const Floats step =
            attention.run(kernels, 2, own + past * width, {{0, tokens, past, &held, true}}, fused);
        CHECK(same_bits(step.data(), &y[past * mixed], step.size()));
        past += tokens;
      }
      CHECK((held.base > 0) == (attention.mask->window > 0));
    }
  }
}

TEST(op_cross_attention_reads_the_source_that_an_earlier_step_stored, const Kernels& kernels) {
  constexpr int kSource = 21, kQueries = 3;
  const Attention attention{{2, 1, 20, 20, {0, 7}, true}, {}};
  const int width = attention.width(), mixed = attention.mixed();
  const Floats x = random_floats(kSource * width);
  Floats cache = attention.empty_cache(32);
  const Part source{cache.data(), 32};
  const Floats y =
      attention.run(kernels, 2, x.data(), {{0, kSource, 0, nullptr, false, source, kSource}}, false);
  attention.check(x.data(), kSource, y.data());

  // The queries of a later step get the same answers, whatever their own positions are.
  Bench step(kernels, 2);
  step.sequences = {{0, kQueries, 40, nullptr, true, source, kSource}};
  const int64_t rows[] = {0, 1, 2};
  step.selections = {rows};
  const View queries{step.add(kQueries, width, x.data()).buffer, 0, mixed}, out = step.add(kQueries, mixed);
  Attend{queries, out, attention.heads, 0, 0.3f, {Softmax{}}, true}.run(step);
  CHECK(same_bits(step.owned.back().data(), y.data(), kQueries * mixed));
}

TEST(op_recall_gives_every_token_so_far_and_zeros_for_those_dropped, const Kernels& kernels) {
  constexpr int kWidth = 5, kBase = 16;
  const Floats x = random_floats(23 * kWidth);
  Floats cache((3 + kWidth) * kPanel, NAN);
  const Part part{cache.data(), kPanel, kBase};
  for (const auto& [past, tokens] : {std::pair{kBase, 4}, {20, 3}}) {
    Bench step(kernels, 1);
    step.sequences = {{0, tokens, past, &part, true}};
    Recall{step.add(tokens, kWidth, &x[past * kWidth]), step.add(past + tokens, kWidth), {0, 3}}.run(step);
    Floats expected(x.begin(), x.begin() + (past + tokens) * kWidth);
    std::fill_n(expected.begin(), kBase * kWidth, 0.0f);
    CHECK(step.owned.back() == expected);
  }
}

TEST(op_attention_at_length_is_the_same_when_threads_divide_its_heads, const Kernels& kernels) {
  constexpr int kPast = 300;
  for (const Attention& attention : {Attention{{9, 3, 64, 64, {}, false, true}, Mask{0}},
                                     {{2, 1, 20, 70, {}}, Mask{100}, {}, {}, {1.5f, -2}}}) {
    const Floats x = random_floats((kPast + 1) * attention.width());
    Floats cache = attention.empty_cache(kPast + 20);
    const Part part{cache.data(), kPast + 20};
    const Floats whole = attention.run(kernels, 1, x.data(), {{0, kPast + 1, 0, &part, true}}, true);
    const Floats expected(whole.end() - attention.mixed(), whole.end());
    for (const int threads : {2, 5}) {
      const float* last = &x[kPast * attention.width()];
      CHECK(attention.run(kernels, threads, last, {{0, 1, kPast, &part, true}}, true) == expected);
    }
  }
}
