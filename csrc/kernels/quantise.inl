// Activations to int8. The rotation spreads an outlier over its group, so one scale suits them all.

constexpr int kGroupVectors = kGroup / kLanes;

// One stage of the Hadamard transform, within a vector: (a, b) becomes (a + b, a - b).
template <int Distance>
INLINE Floats butterfly(Floats x) {
  float signs[kLanes];
  UNROLL for (int i = 0; i < kLanes; ++i) signs[i] = i & Distance ? -1 : 1;
  return mul_add(x, load(signs), swap<Distance>(x));
}

INLINE void hadamard(Floats (&v)[kGroupVectors]) {
  UNROLL for (Floats& x : v) x = butterfly<4>(butterfly<2>(butterfly<1>(x)));
  UNROLL for (int distance = 1; distance < kGroupVectors; distance *= 2) {
    UNROLL for (int i = 0; i < kGroupVectors; ++i) {
      if (i & distance) continue;
      const Floats a = v[i], b = v[i + distance];
      v[i] = a + b;
      v[i + distance] = a - b;
    }
  }
}

INLINE void quantise_group(const float* x, const float* factors, Group& out, int n) {
  Floats v[kGroupVectors];
  UNROLL for (int i = 0; i < kGroupVectors; ++i) {
    const int start = i * kLanes;
    v[i] = start < n ? load(x + start, n - start) * load(factors + start) : splat(0);
  }
  hadamard(v);
  Floats bounds = splat(1e-30f), sum = splat(0);
  UNROLL for (Floats x : v) bounds = max(bounds, max(abs(x), abs(x + swap<1>(x))));
  const float bound = max_lanes(bounds);
  UNROLL for (Floats& x : v) {
    // The clamp only acts on NaN, which must not reach a conversion; it lives on in the scale.
    x = max(nearest(x * splat(127 / bound)), splat(-127));
    sum = sum + x;
  }
  UNROLL for (int i = 0; i < kGroupVectors; i += 4) store_bytes(out.values + i * kLanes, v + i);
  out.scale = bound / 127;
  out.offset = -128 * int32_t(sum_lanes(sum));
}

void quantise(const float* x, const float* factors, Group* out, int n) {
  int i = 0;
  for (; i + kGroup <= n; i += kGroup) quantise_group(x + i, factors + i, *out++, kGroup);
  if (i < n) quantise_group(x + i, factors + i, *out, n - i);
}
