// AVX-512, with or without VNNI. vector_plain.h says what each name means.
#include <immintrin.h>

#define HELD_VECTORS 2
#define HELD_TOKENS 6
#define INPUT_BIAS 128

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }

INLINE float sum_of_lanes(Floats values) { return _mm512_reduce_add_ps(values); }

INLINE float largest_lane(Floats values) { return _mm512_reduce_max_ps(values); }

INLINE Floats load_f16(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }

INLINE void store_f16(void *to, Floats values) {
  _mm256_storeu_si256(to, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE Floats load_bf16(const void *from) {
  return (Floats)((Words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)) << 16);
}

INLINE void store_low_bytes(int8_t *to, Words values) {
  _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)values));
}

INLINE Words look_up(const uint8_t table[16], Words indices) {
  __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
  return (Words)_mm512_shuffle_epi8(entries, (__m512i)indices);
}

#ifdef __AVX512VNNI__
#define VECTOR_PATH "avx512"
#define BYTE_BIAS 128
#define DOT_TOKENS 4

// With the intrinsics, GCC copies each sum between registers.
INLINE Ints add_dot(Ints partial, Words codes, const int8_t *inputs, int index, int bits) {
  (void)bits;
  __m512i four = _mm512_set1_epi32(read_word(inputs + 4 * index));
  __asm__("vpdpbusd %2, %1, %0" : "+v"(partial) : "v"(codes), "v"(four));
  return partial;
}

INLINE Ints dot(Words codes, const int8_t *inputs, int index, int bits) {
  return add_dot((Ints){0}, codes, inputs, index, bits);
}

INLINE Ints add_products(Ints sums, Words weights, uint32_t inputs) {
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(_mm512_set1_epi32(inputs)), "v"(weights));
  return sums;
}
#else
#define VECTOR_PATH "avx512bw"
#define DOT_TOKENS 1
#define BYTE_BIAS 0
#define HALF_SUMS

INLINE Ints add_halves(Ints sums, __m512i more) {
  // With the intrinsic, GCC keeps each sum as two types, and runs out of registers.
  __asm__("vpaddw %1, %0, %0" : "+v"(sums) : "v"(more));
  return sums;
}

INLINE Ints dot(Words codes, const int8_t *inputs, int index, int bits) {
  __m512i weights = (__m512i)codes, four = _mm512_set1_epi32(read_word(inputs + 4 * index));
  // The instruction takes unsigned weights, so a signed one hands its sign to the input.
  if (bits == 8) {
    four = _mm512_mask_sub_epi8(four, _mm512_movepi8_mask(weights), (__m512i){0}, four);
    weights = _mm512_abs_epi8(weights);
  }
  Ints products = (Ints)_mm512_maddubs_epi16(weights, four);
  // Or the compiler regroups the sum, and runs out of registers.
  __asm__ volatile("" : "+v"(products));
  return products;
}

INLINE Ints add_dot(Ints partial, Words codes, const int8_t *inputs, int index, int bits) {
  return add_halves(partial, (__m512i)dot(codes, inputs, index, bits));
}

INLINE Ints multiply_pairs(Ints a, Ints b) {
  return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

INLINE Ints add_products(Ints sums, Words weights, uint32_t inputs) {
  return add_halves(sums, _mm512_maddubs_epi16(_mm512_set1_epi32(inputs), (__m512i)weights));
}
#endif
