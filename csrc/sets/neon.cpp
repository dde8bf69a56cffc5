// The vector layer on 64-bit Arm with the dot product extension: thirty-two registers of four floats.
#include <arm_neon.h>

#include "layer.h"

namespace cutaway {
namespace {

constexpr int kLanes = 4;
// The registers hold twenty sums, four vectors of weights and five inputs.
constexpr TileShape kFloatTile{5, 1}, kInt8Tile{5, 1};

using Floats = float32x4_t;  // the compiler gives these + - * and /
using Ints = int32x4_t;
using Bytes = int8x16_t;

INLINE Floats splat(float x) { return vdupq_n_f32(x); }
INLINE Floats load(const float* p) { return vld1q_f32(p); }
INLINE Floats load_float16(const uint16_t* p) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }
INLINE Floats load_bfloat16(const uint16_t* p) { return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(p), 16)); }
INLINE void store(float* p, Floats x) { vst1q_f32(p, x); }
INLINE void store_float16(uint16_t* p, Floats x) { vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(x))); }

INLINE Floats mul_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE void add_product(Floats& sum, Floats a, Floats b) { sum = mul_add(a, b, sum); }
INLINE Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
INLINE Floats abs(Floats x) { return vabsq_f32(x); }
INLINE Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
  return vbslq_f32(vcltq_f32(a, b), yes, no);
}
INLINE Floats nearest(Floats x) { return vrndnq_f32(x); }
INLINE Floats power_of_two(Floats n) {
  return vreinterpretq_f32_s32(vshlq_n_s32(vcvtq_s32_f32(n + splat(127)), 23));
}

template <int Distance>
INLINE Floats swap(Floats x) {
  return Distance == 1 ? vrev64q_f32(x) : vextq_f32(x, x, 2);
}
INLINE float first_lane(Floats x) { return vgetq_lane_f32(x, 0); }

INLINE void store_bytes(int8_t* p, const Floats* x) {
  const int16x8_t low = vmovn_high_s32(vmovn_s32(vcvtq_s32_f32(x[0])), vcvtq_s32_f32(x[1]));
  const int16x8_t high = vmovn_high_s32(vmovn_s32(vcvtq_s32_f32(x[2])), vcvtq_s32_f32(x[3]));
  vst1q_s8(p, vmovn_high_s16(vmovn_s16(low), high));
}
INLINE Ints splat_int(int32_t x) { return vdupq_n_s32(x); }
INLINE Floats to_floats(Ints x) { return vcvtq_f32_s32(x); }
// Arm's dot product takes signed bytes on both sides, so loading a weight subtracts the 128 that it is stored
// with.
INLINE Bytes load_bytes(const uint8_t* p) {
  return vreinterpretq_s8_u8(veorq_u8(vld1q_u8(p), vdupq_n_u8(128)));
}
INLINE Bytes load_nibbles(const uint8_t* p, bool high) {
  return vreinterpretq_s8_u8(high ? vshrq_n_u8(vld1q_u8(p), 4) : vandq_u8(vld1q_u8(p), vdupq_n_u8(15)));
}
INLINE Bytes splat_quad(const int8_t* p) { return vreinterpretq_s8_s32(splat_int(load_quad(p))); }
INLINE Ints dot_quads(Ints sum, Bytes weights, Bytes inputs) { return vdotq_s32(sum, weights, inputs); }

constexpr int kRuns = 1;
INLINE void set_offsets(Group&) {}
INLINE Ints start_run(const Group&, int) { return splat_int(0); }
INLINE Ints end_run(Ints, Ints run) { return run; }

#include "../kernels/all.inl"

}  // namespace

extern const Kernels neon_kernels = kernel_table("neon");

}  // namespace cutaway
