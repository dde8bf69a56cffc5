// The part of the vector layer that AVX2 and AVX-VNNI share: sixteen registers of eight floats.

constexpr int kLanes = 8;
// The sixteen registers hold twelve sums, two vectors of weights, an input and a product.
constexpr TileShape kFloatTile{6, 1}, kInt8Tile{6, 1};

using Floats = __m256;  // the compiler gives these + - * and /
using Ints = __m256i;
using Bytes = __m256i;

INLINE Floats splat(float x) { return _mm256_set1_ps(x); }
INLINE Floats load(const float* p) { return _mm256_loadu_ps(p); }
INLINE __m128i load_halves(const uint16_t* p) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(p)); }
INLINE Floats load_float16(const uint16_t* p) { return _mm256_cvtph_ps(load_halves(p)); }
INLINE Floats load_bfloat16(const uint16_t* p) {
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_halves(p)), 16));
}
INLINE void store(float* p, Floats x) { _mm256_storeu_ps(p, x); }
INLINE void store_float16(uint16_t* p, Floats x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(p), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE Floats mul_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
// In assembly, to keep the sum in one register. Otherwise GCC moves an unrolled tile's sums between
// registers, and loses a fifth of the speed.
INLINE void add_product(Floats& sum, Floats a, Floats b) {
  asm("vfmadd231ps %1, %2, %0" : "+x"(sum) : "x"(a), "x"(b));
}
INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Floats abs(Floats x) { return _mm256_andnot_ps(splat(-0.0f), x); }
INLINE Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
  return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}
INLINE Floats nearest(Floats x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE Floats power_of_two(Floats n) {
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtps_epi32(n + splat(127)), 23));
}

template <int Distance>
INLINE Floats swap(Floats x) {
  if constexpr (Distance == 1) return _mm256_permute_ps(x, 0b10110001);
  if constexpr (Distance == 2) return _mm256_permute_ps(x, 0b01001110);
  return _mm256_permute2f128_ps(x, x, 1);
}
INLINE float first_lane(Floats x) { return _mm256_cvtss_f32(x); }

INLINE void store_bytes(int8_t* p, const Floats* x) {
  const Ints low = _mm256_packs_epi32(_mm256_cvtps_epi32(x[0]), _mm256_cvtps_epi32(x[1]));
  const Ints high = _mm256_packs_epi32(_mm256_cvtps_epi32(x[2]), _mm256_cvtps_epi32(x[3]));
  const Ints order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);  // packing works within each half
  _mm256_storeu_si256(reinterpret_cast<Ints*>(p),
                      _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), order));
}
INLINE Ints splat_int(int32_t x) { return _mm256_set1_epi32(x); }
INLINE Floats to_floats(Ints x) { return _mm256_cvtepi32_ps(x); }
INLINE Bytes load_bytes(const uint8_t* p) { return _mm256_loadu_si256(reinterpret_cast<const Bytes*>(p)); }
INLINE Bytes load_nibbles(const uint8_t* p, bool high) {
  return _mm256_and_si256(high ? _mm256_srli_epi16(load_bytes(p), 4) : load_bytes(p), _mm256_set1_epi8(15));
}
INLINE Bytes splat_quad(const int8_t* p) { return splat_int(load_quad(p)); }
