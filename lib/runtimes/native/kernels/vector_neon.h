// Arm's NEON with the dot-product instructions. vector_plain.h says what each name means.
#include <arm_neon.h>

#define VECTOR_PATH "neon"
#define HELD_VECTORS 2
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

INLINE Ints load_bytes(const int8_t *from) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(read_word(from)))));
}

INLINE void store_low_bytes(int8_t *to, Words values) {
  uint16x4_t halves = vmovn_u32(values);
  uint8x8_t bytes = vmovn_u16(vcombine_u16(halves, halves));
  memcpy(to, &bytes, LANES);
}

INLINE Words look_up(const uint8_t table[16], Words indices) {
  return (Words)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

INLINE Ints dot(const Words *codes, const int8_t *inputs, int count, int bits) {
  (void)bits;
  int32x4_t sum = {0};
  UNROLLED(i, count / 4) {
    int8x16_t sixteen = vld1q_s8(inputs + 16 * i);
    sum = vdotq_laneq_s32(sum, (int8x16_t)codes[4 * i], sixteen, 0);
    sum = vdotq_laneq_s32(sum, (int8x16_t)codes[4 * i + 1], sixteen, 1);
    sum = vdotq_laneq_s32(sum, (int8x16_t)codes[4 * i + 2], sixteen, 2);
    sum = vdotq_laneq_s32(sum, (int8x16_t)codes[4 * i + 3], sixteen, 3);
  }
  return sum;
}

#define INPUT_BIAS 0

INLINE Ints add_products(Ints sums, Words weights, uint32_t inputs) {
  return vdotq_s32(sums, (int8x16_t)weights, (int8x16_t)vdupq_n_u32(inputs));
}

INLINE Ints widen(Ints sums) { return sums; }
