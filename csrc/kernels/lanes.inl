// Operations on one vector, built on the vector layer.

// Copies the partial vector at the end of a row, which is rarely needed. It is not inlined, because that
// would take most of the kernels' compile time.
OUTLINE void copy_few(const float* from, int count, float* to) {
  std::memcpy(to, from, count * sizeof(float));
}

// Loads the first `count` lanes, and sets the rest to `fill`.
INLINE Floats load(const float* p, int count, float fill = 0) {
  if (count >= kLanes) return load(p);
  float lanes[kLanes];
  store(lanes, splat(fill));
  copy_few(p, count, lanes);
  return load(lanes);
}

INLINE void store(float* p, Floats x, int count) {
  if (count >= kLanes) return store(p, x);
  float lanes[kLanes];
  store(lanes, x);
  copy_few(lanes, count, p);
}

// Calls body(start, count) over [0, n), with a count of kLanes for all but a ragged end.
template <class Body>
INLINE void sweep(int n, Body body) {
  int i = 0;
  for (; i + kLanes <= n; i += kLanes) body(i, kLanes);
  if (i < n) body(i, n - i);
}

template <int Distance = kLanes / 2>
INLINE float sum_lanes(Floats x) {
  if constexpr (Distance == 0)
    return first_lane(x);
  else
    return sum_lanes<Distance / 2>(x + swap<Distance>(x));
}

template <int Distance = kLanes / 2>
INLINE float max_lanes(Floats x) {
  if constexpr (Distance == 0)
    return first_lane(x);
  else
    return max_lanes<Distance / 2>(max(x, swap<Distance>(x)));
}

// e^x = 2^n e^r, with r small enough for a short series. Exactly 0 well before the subnormal range.
INLINE Floats exp(Floats x) {
  const Floats lowest = splat(-80), bounded = min(splat(80), max(lowest, x));
  const Floats n = nearest(bounded * splat(1.44269504f));
  // ln 2 in two parts, of which the first multiplies exactly.
  const Floats r = mul_add(n, splat(2.12194440e-4f), mul_add(n, splat(-0.693359375f), bounded));
  constexpr float kSeries[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
  Floats series = splat(1.0f / 720);
  UNROLL for (float term : kSeries) series = mul_add(series, r, splat(term));
  return if_less(x, lowest, splat(0), series * power_of_two(n));
}

// x * sigmoid(gate)
INLINE Floats gated(Floats x, Floats gate) { return x / (splat(1) + exp(splat(0) - gate)); }

// x * P(normal < x), with the tail from Abramowitz and Stegun's 7.1.26: off by under 1e-7.
INLINE Floats gelu(Floats x) {
  const Floats t = splat(1) / mul_add(abs(x), splat(0.3275911f * 0.70710678f), splat(1));
  constexpr float kSeries[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
  Floats series = splat(1.061405429f / 2);
  UNROLL for (float term : kSeries) series = mul_add(series, t, splat(term / 2));
  const Floats tail = series * t * exp(x * x * splat(-0.5f));
  return x * if_less(x, splat(0), tail, splat(1) - tail);
}

// (1 + tanh u) / 2 is sigmoid(2u), where u = sqrt(2 / pi) (x + 0.044715 x^3).
INLINE Floats gelu_tanh(Floats x) {
  return gated(x, x * mul_add(x * x, splat(1.59576912f * 0.044715f), splat(1.59576912f)));
}
