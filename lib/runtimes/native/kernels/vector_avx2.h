// AVX2 with FMA and F16C, with or without AVX-VNNI. vector_plain.h says what each name means.
#include <immintrin.h>

#define HELD_VECTORS 1
#define HELD_TOKENS 3
#define INPUT_BIAS 128

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }

INLINE float sum_of_lanes(Floats values) {
  __m128 four = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
  __m128 two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

INLINE float largest_lane(Floats values) {
  __m128 four = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
  __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return _mm_max_ps(two, _mm_movehdup_ps(two))[0];
}

INLINE Floats load_f16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }

INLINE void store_f16(void *to, Floats values) {
  _mm_storeu_si128(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE Floats load_bf16(const void *from) {
  return (Floats)((Words)_mm256_cvtepu16_epi32(_mm_loadu_si128(from)) << 16);
}

INLINE void store_low_bytes(int8_t *to, Words values) {
  __m256i bytes = _mm256_shuffle_epi8((__m256i)values, _mm256_set1_epi32(0x0c080400));
  __m128i low = _mm256_castsi256_si128(bytes), high = _mm256_extracti128_si256(bytes, 1);
  _mm_storel_epi64((void *)to, _mm_unpacklo_epi32(low, high));
}

INLINE Words look_up(const uint8_t table[16], Words indices) {
  __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
  return (Words)_mm256_shuffle_epi8(entries, (__m256i)indices);
}

INLINE __m256i with_signs_of(__m256i bytes, __m256i signs) {
  return _mm256_sign_epi8(bytes, signs);
}

typedef __m256i Register;
#define X86(name) _mm256_##name
#define REGISTER "x"
#ifdef __AVXVNNI__
#define VECTOR_PATH "avxvnni"
#define VNNI "%{vex%} "
#else
#define VECTOR_PATH "avx2"
#endif
#include "vector_x64.h"
