// Kernels over one row. `out` may be one of the inputs.

template <class F>
INLINE void map(const float* x, float* out, int n, F f) {
  sweep(n, [&](int i, int count) { store(out + i, f(load(x + i, count)), count); });
}

template <class F>
INLINE void map(const float* a, const float* b, float* out, int n, F f) {
  sweep(n, [&](int i, int count) { store(out + i, f(load(a + i, count), load(b + i, count)), count); });
}

// Sums term(start, count) in four chains, so that no addition waits for the one before.
template <class Term>
INLINE float total(int n, Term term) {
  Floats sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  int i = 0;
  for (; i + 4 * kLanes <= n; i += 4 * kLanes) {
    UNROLL for (int j = 0; j < 4; ++j) sums[j] = sums[j] + term(i + j * kLanes, kLanes);
  }
  sweep(n - i, [&](int j, int count) { sums[0] = sums[0] + term(i + j, count); });
  return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// Calls use(f), where f applies `function` to a vector.
template <class Use>
INLINE void with_function(Function function, Use use) {
  switch (function) {
    case Function::none:
      return use([](Floats v) { return v; });
    case Function::gelu:
      return use([](Floats v) { return gelu(v); });
    case Function::gelu_tanh:
      return use([](Floats v) { return gelu_tanh(v); });
    case Function::relu:
      return use([](Floats v) { return max(splat(0), v); });
    case Function::quick_gelu:
      return use([](Floats v) { return gated(v, v * splat(1.702f)); });
    case Function::squared_relu:
      return use([](Floats v) { return max(splat(0), v) * max(splat(0), v); });
    case Function::sigmoid:
      return use([](Floats v) { return gated(splat(1), v); });
    case Function::silu:
      return use([](Floats v) { return gated(v, v); });
    case Function::tanh:
      return use([](Floats v) { return gated(splat(2), v + v) - splat(1); });
  }
}

FLATTEN void activate(const float* x, Function function, float* out, int n) {
  with_function(function, [=](auto f) { map(x, out, n, f); });
}

FLATTEN void finish(float* const* out, int begin, int end, const Finish& how, int first, int last) {
  with_function(how.function, [=](auto f) {
    for (int row = begin; row < end; ++row) {
      float* const result = out[row];
      sweep(last - first, [&](int offset, int count) {
        const size_t i = first + offset;
        Floats x = load(result + i, count);
        if (how.shifts) x = x + splat(how.shifts[row]);
        for (size_t term = 0; term < size_t(how.terms); ++term) {
          const Floats weights = load(how.term_weights + term * how.width + i, count);
          x = mul_add(weights, splat(how.term_inputs[row * how.terms + term]), x);
        }
        x = f(how.bias ? x + load(how.bias + i, count) : x);
        if (how.others) {
          const Floats other = load(how.others[row] + i, count);
          x = how.multiply ? x * other : x + other;
        }
        store(result + i, x * splat(how.factor), count);
      });
    }
  });
}

void add(const float* a, const float* b, float* out, int n) {
  map(a, b, out, n, [](Floats x, Floats y) { return x + y; });
}

void multiply(const float* a, const float* b, float* out, int n) {
  map(a, b, out, n, [](Floats x, Floats y) { return x * y; });
}

void affine(const float* x, float factor, float shift, float* out, int n) {
  map(x, out, n, [=](Floats v) { return mul_add(v, splat(factor), splat(shift)); });
}

void accumulate(const float* x, float factor, float* out, int n) {
  map(x, out, out, n, [=](Floats v, Floats sum) { return mul_add(v, splat(factor), sum); });
}

float dot(const float* a, const float* b, int n) {
  return total(n, [&](int i, int count) { return load(a + i, count) * load(b + i, count); });
}

void norm(const float* x, const float* weight, const float* bias, float epsilon, bool centre, float* out,
          int n) {
  const float mean = centre ? total(n, [&](int i, int count) { return load(x + i, count); }) / n : 0;
  const float squares = total(n, [&](int i, int count) {
    const Floats deviation = load(x + i, count, mean) - splat(mean);
    return deviation * deviation;
  });
  const Floats factor = splat(1 / sqrtf(squares / n + epsilon));
  sweep(n, [&](int i, int count) {
    const Floats unit = (load(x + i, count) - splat(mean)) * factor;
    store(out + i, mul_add(unit, load(weight + i, count), bias ? load(bias + i, count) : splat(0)), count);
  });
}

void rotate(const float* x, const float* turns, float* out, int n) {
  const int half = n / 2;
  sweep(half, [&](int i, int count) {
    const Floats left = load(x + i, count), right = load(x + half + i, count);
    const Floats cos = load(turns + i, count), sin = load(turns + half + i, count);
    store(out + i, left * cos - right * sin, count);
    store(out + half + i, right * cos + left * sin, count);
  });
}

float maximum(const float* x, int n) {
  Floats tops[4] = {splat(-INFINITY), splat(-INFINITY), splat(-INFINITY), splat(-INFINITY)};
  int i = 0;
  for (; i + 4 * kLanes <= n; i += 4 * kLanes) {
    UNROLL for (int j = 0; j < 4; ++j) tops[j] = max(tops[j], load(x + i + j * kLanes));
  }
  sweep(n - i, [&](int j, int count) { tops[0] = max(tops[0], load(x + i + j, count, -INFINITY)); });
  return max_lanes(max(max(tops[0], tops[1]), max(tops[2], tops[3])));
}

FLATTEN void log_softmax(const float* x, float* out, int n) {
  const Floats top = splat(maximum(x, n));
  const float sum = total(n, [&](int i, int count) { return exp(load(x + i, count, -INFINITY) - top); });
  const Floats log_sum = splat(logf(sum));
  map(x, out, n, [=](Floats v) { return (v - top) - log_sum; });
}

// The sum runs in one chain, so that masked entries at either end, being 0, cannot change it.
void softmax(const float* x, float factor, float sink, float* out, int n) {
  Floats highest = splat(-INFINITY), sum = splat(0);
  sweep(n, [&](int i, int count) { highest = max(highest, load(x + i, count, -INFINITY)); });
  const Floats top = max(splat(sink), splat(max_lanes(highest) * factor));
  sweep(n, [&](int i, int count) {
    const Floats weight = exp(load(x + i, count, -INFINITY) * splat(factor) - top);
    sum = sum + weight;
    store(out + i, weight, count);
  });
  affine(out, 1 / (sum_lanes(sum) + first_lane(exp(splat(sink) - top))), 0, out, n);
}
