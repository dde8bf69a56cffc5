// Stands in for the compiler's header, so that AVX-512 and AVX-VNNI code runs on AVX2, through SIMDe.
#ifndef EMULATED_INTRINSICS
#define EMULATED_INTRINSICS

#include_next <immintrin.h>

#define SIMDE_NO_INLINE  // far quicker to compile
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// What SIMDe 0.7 lacks is AVX2's own instruction, on each half.
template <class Whole, class HalfIn, class In, class F>
Whole on_each_half(In x, F f) {
  HalfIn in[2];
  static_assert(sizeof in == sizeof x);
  simde_memcpy(in, &x, sizeof x);
  const decltype(f(in[0])) out[] = {f(in[0]), f(in[1])};
  Whole whole;
  static_assert(sizeof out == sizeof whole);
  simde_memcpy(&whole, out, sizeof whole);
  return whole;
}

#define ON_HALVES(Whole, HalfIn, name, x) \
  on_each_half<Whole, HalfIn>(x, [](HalfIn half) { return name(half); })
#ifndef _mm512_cvtph_ps
#define _mm512_cvtph_ps(x) ON_HALVES(__m512, __m128i, _mm256_cvtph_ps, x)
#endif
// Without optimisation, the compiler's own header makes a macro of this name.
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(x, rounding) \
  on_each_half<__m256i, __m256>(x, [](__m256 half) { return _mm256_cvtps_ph(half, rounding); })
#ifndef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32(x) ON_HALVES(__m512i, __m128i, _mm256_cvtepu16_epi32, x)
#endif
#ifndef _mm512_cvtps_epi32
#define _mm512_cvtps_epi32(x) ON_HALVES(__m512i, __m256, _mm256_cvtps_epi32, x)
#endif
#ifndef _mm512_cvtepi32_ps
#define _mm512_cvtepi32_ps(x) ON_HALVES(__m512, __m256i, _mm256_cvtepi32_ps, x)
#endif

// The same instruction as AVX-512's, in another encoding.
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32

#endif
