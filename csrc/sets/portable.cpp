// The vector layer in plain C++: the reference, and what runs on a CPU with no set of its own.
#define CUTAWAY_ROLLED 1
#include "layer.h"

namespace cutaway {
namespace {

constexpr int kLanes = 8;  // 4, 8 or 16
constexpr TileShape kFloatTile{4, 1}, kInt8Tile{2, 1};

template <class T, int N = kLanes>
struct Lanes {
  T at[N];
};
using Floats = Lanes<float>;
using Ints = Lanes<int32_t>;
using Bytes = Lanes<int16_t, 4 * kLanes>;  // four for each lane

template <class Vector = Floats, class F>
INLINE Vector each(F lane) {
  Vector result;
  for (int i = 0; i < int(sizeof result / sizeof result.at[0]); ++i) result.at[i] = lane(i);
  return result;
}

INLINE float from_bits(uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, 4);
  return value;
}

INLINE float from_float16(uint16_t half) {
  const uint32_t size = uint32_t(half & 0x7fff) << 13;
  // Moving the exponent's bias by a multiplication gets subnormal numbers right too.
  const float value = (half & 0x7c00) == 0x7c00 ? from_bits(size | 0x7f800000) : from_bits(size) * 0x1p112f;
  return half & 0x8000 ? -value : value;
}

// For a number that float16 has room for, or NaN. Ties go to the even neighbour.
INLINE uint16_t to_float16(float value) {
  if (std::isnan(value)) return 0x7e00;
  int exponent;
  std::frexp(value, &exponent);
  exponent = value == 0 || exponent < -13 ? -13 : exponent;
  // The leading bit, and any carry from rounding, run on into the exponent's field.
  const int size = ((exponent + 13) << 10) + int(std::nearbyint(std::ldexp(std::fabs(value), 11 - exponent)));
  return uint16_t((std::signbit(value) ? 0x8000 : 0) | size);
}

// clang-format off
INLINE Floats operator+(Floats a, Floats b) { return each([&](int i) { return a.at[i] + b.at[i]; }); }
INLINE Floats operator-(Floats a, Floats b) { return each([&](int i) { return a.at[i] - b.at[i]; }); }
INLINE Floats operator*(Floats a, Floats b) { return each([&](int i) { return a.at[i] * b.at[i]; }); }
INLINE Floats operator/(Floats a, Floats b) { return each([&](int i) { return a.at[i] / b.at[i]; }); }

INLINE Floats splat(float x) { return each([&](int) { return x; }); }
INLINE Floats load(const float* p) { return each([&](int i) { return p[i]; }); }
INLINE Floats load_float16(const uint16_t* p) { return each([&](int i) { return from_float16(p[i]); }); }
INLINE Floats load_bfloat16(const uint16_t* p) { return each([&](int i) { return from_bits(uint32_t(p[i]) << 16); }); }
INLINE void store(float* p, Floats x) { std::memcpy(p, x.at, sizeof x); }
INLINE void store_float16(uint16_t* p, Floats x) { for (int i = 0; i < kLanes; ++i) p[i] = to_float16(x.at[i]); }

INLINE Floats mul_add(Floats a, Floats b, Floats c) { return a * b + c; }
INLINE void add_product(Floats& sum, Floats a, Floats b) { sum = mul_add(a, b, sum); }
INLINE Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
  return each([&](int i) { return a.at[i] < b.at[i] ? yes.at[i] : no.at[i]; });
}
// If either is NaN, these two give b. A layer may give NaN instead, if its store_bytes can take one.
INLINE Floats max(Floats a, Floats b) { return if_less(b, a, a, b); }
INLINE Floats min(Floats a, Floats b) { return if_less(a, b, a, b); }
INLINE Floats abs(Floats x) { return each([&](int i) { return std::fabs(x.at[i]); }); }
// For sizes below 2^22: adding this much leaves no bits for a fraction.
INLINE Floats nearest(Floats x) { return x + splat(0x1.8p23f) - splat(0x1.8p23f); }
// For whole n from -126 to 127.
INLINE Floats power_of_two(Floats n) {
  n = max(n, splat(-126));
  return each([&](int i) { return from_bits(uint32_t(int32_t(n.at[i]) + 127) << 23); });
}

template <int Distance>
INLINE Floats swap(Floats x) { return each([&](int i) { return x.at[i ^ Distance]; }); }
INLINE float first_lane(Floats x) { return x.at[0]; }

// Four vectors of whole numbers from -127 to 127.
INLINE void store_bytes(int8_t* p, const Floats* x) {
  for (int i = 0; i < 4 * kLanes; ++i) p[i] = int8_t(x[i / kLanes].at[i % kLanes]);
}
INLINE Ints splat_int(int32_t x) { return each<Ints>([&](int) { return x; }); }
INLINE Floats to_floats(Ints x) { return each([&](int i) { return float(x.at[i]); }); }
INLINE Bytes load_bytes(const uint8_t* p) { return each<Bytes>([&](int i) { return p[i]; }); }
INLINE Bytes load_nibbles(const uint8_t* p, bool high) { return each<Bytes>([&](int i) { return high ? p[i] >> 4 : p[i] & 15; }); }
INLINE Bytes splat_quad(const int8_t* p) { return each<Bytes>([&](int i) { return p[i % 4]; }); }
// clang-format on

// Adds to each lane the products of its four unsigned weights and four signed inputs.
INLINE Ints dot_quads(Ints sum, const Bytes& weights, const Bytes& inputs) {
  for (int i = 0; i < kLanes; ++i)
    for (int j = 4 * i; j < 4 * i + 4; ++j) sum.at[i] += weights.at[j] * inputs.at[j];
  return sum;
}

#include "wide_sums.inl"

// Then the kernels, over this layer.
#include "../kernels/all.inl"

}  // namespace

extern const Kernels portable_kernels = kernel_table("portable");

}  // namespace cutaway
