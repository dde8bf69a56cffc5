// The vector layer on AVX2, FMA and F16C. portable.cpp says what each operation means.
//
// No template from the standard library is used here or in the kernels: the linker could keep this
// file's copy of it for the whole program, AVX2 instructions and all.
#include <immintrin.h>

#include <cmath>
#include <cstring>

#include "kernels.h"

#define INLINE inline __attribute__((always_inline))

namespace cutaway {
namespace {

constexpr int kLanes = 8;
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
INLINE void prefetch(const void* p) { _mm_prefetch(static_cast<const char*>(p), _MM_HINT_T0); }

INLINE Floats mul_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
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
INLINE Bytes splat_quad(const int8_t* p) {
  int32_t quad;
  std::memcpy(&quad, p, 4);
  return _mm256_set1_epi32(quad);
}
INLINE Ints dot_quads(Ints sum, Bytes weights, Bytes inputs) {
  sum = _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(weights, inputs), _mm256_set1_epi16(1)));
  asm("" : "+x"(sum));  // or the compiler regroups a long sum, and runs out of registers
  return sum;
}

#include "all.inl"

}  // namespace

extern const Kernels avx2_kernels = kernel_table("avx2");

}  // namespace cutaway
