// Quantises activations to int8. A rotation first spreads any outlier over its group, so that one scale suits
// the whole group.

constexpr int kGroupVectors = kGroup / kLanes;

// The stages of the Hadamard transform within a vector. In each, (a, b) becomes (a + b, a - b).
template <int Distance = 1>
INLINE Floats butterflies(Floats x) {
  float signs[kLanes];
  UNROLL for (int i = 0; i < kLanes; ++i) signs[i] = i & Distance ? -1 : 1;
  x = mul_add(x, load(signs), swap<Distance>(x));
  if constexpr (2 * Distance < kLanes) return butterflies<2 * Distance>(x);
  return x;
}

INLINE void hadamard(Floats (&v)[kGroupVectors]) {
  UNROLL for (Floats& x : v) x = butterflies(x);
  UNROLL for (int distance = 1; distance < kGroupVectors; distance *= 2) {
    UNROLL for (int i = 0; i < kGroupVectors; ++i) {
      if (i & distance) continue;
      const Floats a = v[i], b = v[i + distance];
      v[i] = a + b;
      v[i + distance] = a - b;
    }
  }
}

// Returns the magnitude to scale to 127, such that the rounded values keep within a Group's bounds.
INLINE float bound_of(const Floats (&v)[kGroupVectors]) {
  constexpr float kOctet = 127 / (kInputOctet - 1.5f);  // rounding adds up to sqrt(8) / 2
  constexpr int kRunVectors = 16 / kLanes;
  Floats pairs = splat(1e-18f), lengths = splat(0);  // the lengths are squared
  UNROLL for (Floats x : v) pairs = max(pairs, max(abs(x), abs(x + swap<1>(x))));
  UNROLL for (int run = 0; run < kGroupVectors; run += kRunVectors) {
    Floats octets = v[run] * v[run];
    UNROLL for (int i = run + 1; i < run + kRunVectors; ++i) octets = mul_add(v[i], v[i], octets);
    if constexpr (kLanes > 8) octets = octets + swap<8>(octets);
    if constexpr (kLanes > 4) octets = octets + swap<4>(octets);
    lengths = max(lengths, octets + swap<1>(octets));
  }
  return sqrtf(max_lanes(max(pairs * pairs, lengths * splat(kOctet * kOctet))));
}

INLINE void quantise_group(const float* x, const float* factors, Group& out, int n) {
  Floats v[kGroupVectors];
  UNROLL for (int i = 0; i < kGroupVectors; ++i) {
    const int start = i * kLanes;
    v[i] = start < n ? load(x + start, n - start) * load(factors + start) : splat(0);
  }
  hadamard(v);
  const float bound = bound_of(v);
  // The clamp only affects NaN, which must not be converted to an integer. The scale still carries the NaN.
  UNROLL for (Floats& x : v) x = max(nearest(x * splat(127 / bound)), splat(-127));
  UNROLL for (int i = 0; i < kGroupVectors; i += 4) store_bytes(out.values + i * kLanes, v + i);
  set_offsets(out);
  UNROLL for (int i = 1; i < kGroupVectors; ++i) v[0] = v[0] + v[i];
  out.total = sum_lanes(v[0]);
  out.scale = bound / 127;
}

void quantise(const float* x, const float* factors, Group* out, int n) {
  int i = 0;
  for (; i + kGroup <= n; i += kGroup) quantise_group(x + i, factors + i, *out++, kGroup);
  if (i < n) quantise_group(x + i, factors + i, *out, n - i);
}

void narrow(const float* x, uint16_t* out, int n) {
  sweep(n, [&](int i, int count) {
    // In this order, the clamps let a NaN through.
    const Floats bounded = min(splat(65504), max(splat(-65504), load(x + i, count)));
    if (count == kLanes) return store_float16(out + i, bounded);
    uint16_t lanes[kLanes];
    store_float16(lanes, bounded);
    std::memcpy(out + i, lanes, count * sizeof *out);
  });
}
