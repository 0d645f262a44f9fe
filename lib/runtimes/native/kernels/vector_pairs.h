// Products of 16-bit integers, two to a lane. They are exact, and on x64 twice as fast as floats'.
//
//   add_half_products  adds to each lane its two halves of `pairs` times those of `inputs`
//   load_byte_pairs    widens two signed bytes for each lane
//   HELD_QUERIES       how many queries keep two vectors of sums in registers together
//
// vector_x64.h has the first for x64.
#pragma once

#if LANES == 16
#define HELD_QUERIES 8

INLINE Words load_byte_pairs(const void *from) {
  return (Words)_mm512_cvtepi8_epi16(_mm256_loadu_si256(from));
}

#elif LANES == 8
#define HELD_QUERIES 4

INLINE Words load_byte_pairs(const void *from) {
  return (Words)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
}

#elif LANES == 4
#define HELD_QUERIES 8

INLINE Ints add_half_products(Ints sums, Words pairs, uint32_t inputs) {
  int16x4_t both = vcreate_s16(inputs);
  sums = vmlal_lane_s16(sums, vmovn_s32((int32x4_t)pairs), both, 0);
  return vmlal_lane_s16(sums, vshrn_n_s32((int32x4_t)pairs, 16), both, 1);
}

INLINE Words load_byte_pairs(const void *from) { return (Words)vmovl_s8(vld1_s8(from)); }

#else
#define HELD_QUERIES 4

INLINE Ints add_half_products(Ints sums, Words pairs, uint32_t inputs) {
  int32_t low = (int16_t)pairs[0] * (int16_t)inputs;
  return sums + low + (int16_t)(pairs[0] >> 16) * (int16_t)(inputs >> 16);
}

INLINE Words load_byte_pairs(const void *from) {
  const int8_t *bytes = from;
  return (Words){(uint16_t)bytes[0] | (uint32_t)(uint16_t)bytes[1] << 16};
}
#endif
