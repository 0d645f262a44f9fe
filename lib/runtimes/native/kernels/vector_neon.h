// Arm's NEON with the dot-product instructions, with or without i8mm. vector_plain.h says what
// each name means.
#include <arm_neon.h>

#define HELD_VECTORS 2
#define DOT_TOKENS 2
#define HELD_TOKENS 3
#define BYTE_BIAS 0

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

INLINE Floats larger(Floats a, Floats b) { return vmaxq_f32(a, b); }

INLINE float sum_of_lanes(Floats values) { return vaddvq_f32(values); }

INLINE float largest_lane(Floats values) { return vmaxvq_f32(values); }

INLINE Floats load_f16(const void *from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

INLINE void store_f16(void *to, Floats values) {
  vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(values)));
}

INLINE Floats load_bf16(const void *from) { return (Floats)vshll_n_u16(vld1_u16(from), 16); }

INLINE void store_low_bytes(int8_t *to, Words values) {
  uint16x4_t halves = vmovn_u32(values);
  uint8x8_t bytes = vmovn_u16(vcombine_u16(halves, halves));
  memcpy(to, &bytes, LANES);
}

INLINE Words look_up(const uint8_t table[16], Words indices) {
  return (Words)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

INLINE Ints add_dot(Ints partial, Words codes, const int8_t *inputs, int index, int bits) {
  (void)bits;
  int8x16_t sixteen = vld1q_s8(inputs + index / 4 * 16);
  switch (index % 4) {
  case 0: return vdotq_laneq_s32(partial, (int8x16_t)codes, sixteen, 0);
  case 1: return vdotq_laneq_s32(partial, (int8x16_t)codes, sixteen, 1);
  case 2: return vdotq_laneq_s32(partial, (int8x16_t)codes, sixteen, 2);
  default: return vdotq_laneq_s32(partial, (int8x16_t)codes, sixteen, 3);
  }
}

INLINE Ints dot(Words codes, const int8_t *inputs, int index, int bits) {
  return add_dot((Ints){0}, codes, inputs, index, bits);
}

#ifdef __ARM_FEATURE_MATMUL_INT8
#define VECTOR_PATH "i8mm"
// Then DOT_TOKENS must be 2.
#define PAIRS_TOKENS

// The partial sums of two tokens over some words. One instruction takes eight columns of two rows
// and two tokens. The codes' shuffles are the same for all tokens, so the compiler does them once.
INLINE void dot_two_tokens(const Words *codes, int words, const int8_t *first, const int8_t *second,
                           Ints *of_first, Ints *of_second) {
  int32x4_t upper = {0}, lower = {0};
  UNROLLED(i, words / 2) {
    int64x2_t a = (int64x2_t)vld1q_s8(first + i / 2 * 16);
    int64x2_t b = (int64x2_t)vld1q_s8(second + i / 2 * 16);
    int8x16_t both = (int8x16_t)(i % 2 ? vzip2q_s64(a, b) : vzip1q_s64(a, b));
    upper = vmmlaq_s32(upper, both, (int8x16_t)vzip1q_u32(codes[2 * i], codes[2 * i + 1]));
    lower = vmmlaq_s32(lower, both, (int8x16_t)vzip2q_u32(codes[2 * i], codes[2 * i + 1]));
  }
  *of_first = (Ints)vzip1q_s64((int64x2_t)upper, (int64x2_t)lower);
  *of_second = (Ints)vzip2q_s64((int64x2_t)upper, (int64x2_t)lower);
}
#else
#define VECTOR_PATH "neon"
#endif

#define INPUT_BIAS 0

INLINE Ints add_products(Ints sums, Words weights, uint32_t inputs) {
  return vdotq_s32(sums, (int8x16_t)weights, (int8x16_t)vdupq_n_u32(inputs));
}
