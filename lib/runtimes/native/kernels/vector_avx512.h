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

INLINE __m512i with_signs_of(__m512i bytes, __m512i signs) {
  return _mm512_mask_sub_epi8(bytes, _mm512_movepi8_mask(signs), (__m512i){0}, bytes);
}

typedef __m512i Register;
#define X86(name) _mm512_##name
#define REGISTER "v"
#ifdef __AVX512VNNI__
#define VECTOR_PATH "avx512"
#define VNNI ""
#else
#define VECTOR_PATH "avx512bw"
#endif
#include "vector_x64.h"
