// The vector layer on AVX-512F with VNNI: thirty-two registers, each as wide as a panel.
#if defined(__GNUC__) && !defined(__clang__)
// GCC 12 warns of the deliberately undefined vectors inside its own header.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#include "layer.h"

namespace cutaway {
namespace {

constexpr int kLanes = 16;
// Each row takes a general register for its address, which is what bounds the height.
constexpr TileShape kFloatTile{7, 2}, kInt8Tile{6, 2};

using Floats = __m512;  // the compiler gives these + - * and /
using Ints = __m512i;
using Bytes = __m512i;

INLINE Floats splat(float x) { return _mm512_set1_ps(x); }
INLINE Floats load(const float* p) { return _mm512_loadu_ps(p); }
INLINE __m256i load_halves(const uint16_t* p) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(p));
}
INLINE Floats load_float16(const uint16_t* p) { return _mm512_cvtph_ps(load_halves(p)); }
INLINE Floats load_bfloat16(const uint16_t* p) {
  return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_halves(p)), 16));
}
INLINE void store(float* p, Floats x) { _mm512_storeu_ps(p, x); }
INLINE void store_float16(uint16_t* p, Floats x) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(p), _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE Floats mul_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE void add_product(Floats& sum, Floats a, Floats b) { sum = mul_add(a, b, sum); }
INLINE Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
INLINE Floats abs(Floats x) { return _mm512_abs_ps(x); }
INLINE Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
  return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
}
INLINE Floats nearest(Floats x) {
  return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
INLINE Floats power_of_two(Floats n) {
  return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtps_epi32(n + splat(127)), 23));
}

template <int Distance>
INLINE Floats swap(Floats x) {
  if constexpr (Distance == 1) return _mm512_shuffle_ps(x, x, 0b10110001);
  if constexpr (Distance == 2) return _mm512_shuffle_ps(x, x, 0b01001110);
  const Ints lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
  return _mm512_permutexvar_ps(_mm512_xor_si512(lanes, _mm512_set1_epi32(Distance)), x);
}
INLINE float first_lane(Floats x) { return _mm_cvtss_f32(_mm512_castps512_ps128(x)); }

INLINE void store_bytes(int8_t* p, const Floats* x) {
  UNROLL for (int i = 0; i < 4; ++i) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(p + i * kLanes),
                     _mm512_cvtsepi32_epi8(_mm512_cvtps_epi32(x[i])));
  }
}
INLINE Ints splat_int(int32_t x) { return _mm512_set1_epi32(x); }
INLINE Floats to_floats(Ints x) { return _mm512_cvtepi32_ps(x); }
INLINE Bytes load_bytes(const uint8_t* p) { return _mm512_loadu_si512(p); }
INLINE Bytes load_nibbles(const uint8_t* p, bool high) {
  return _mm512_and_si512(high ? _mm512_srli_epi32(load_bytes(p), 4) : load_bytes(p), splat_int(0x0f0f0f0f));
}
INLINE Bytes splat_quad(const int8_t* p) { return splat_int(load_quad(p)); }
INLINE Ints dot_quads(Ints sum, Bytes weights, Bytes inputs) {
  return _mm512_dpbusd_epi32(sum, weights, inputs);
}

#include "wide_sums.inl"

// Then the kernels, over this layer.
#include "../kernels/all.inl"

}  // namespace

extern const Kernels avx512vnni_kernels = kernel_table("avx512vnni");

}  // namespace cutaway
