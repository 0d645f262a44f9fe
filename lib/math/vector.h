// Vectors of the CPU's own width, in the extension that GCC and Clang share.
#pragma once
#include <stdint.h>
#include <string.h>

#if defined(__AVX512BW__)
#include <immintrin.h>
#define LANES 16
#define X86(name) _mm512_##name
typedef __m512i Register;
#elif defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
#define LANES 8
#define X86(name) _mm256_##name
typedef __m256i Register;
#else
#define LANES 4
#endif

#define UNROLLED _Pragma("GCC unroll 16")
#define INLINE static inline __attribute__((always_inline))
// A function of a header, which some files that include it do not call.
#define SHARED static __attribute__((unused))

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

INLINE Floats splat(float value) { return value - (Floats){0}; }
INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & 0x7fffffff); }

INLINE Floats choose(Ints mask, Floats yes, Floats no) {
  return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no));
}

#ifdef X86
// Keeps a value in a register. GCC would load it again for each use, and run out of load ports.
#define HOLD(x) __asm__("" : "+v"(x))
INLINE Floats fused(Floats a, Floats b, Floats c) { return X86(fmadd_ps)(a, b, c); }
INLINE Floats lesser(Floats a, Floats b) { return X86(min_ps)(a, b); }
INLINE Floats greater(Floats a, Floats b) { return X86(max_ps)(a, b); }
INLINE Floats root(Floats x) { return X86(sqrt_ps)(x); }
#else
#define HOLD(x)
INLINE Floats fused(Floats a, Floats b, Floats c) { return a * b + c; }
INLINE Floats lesser(Floats a, Floats b) { return choose(a < b, a, b); }
INLINE Floats greater(Floats a, Floats b) { return choose(a > b, a, b); }
INLINE Floats root(Floats x) {
  for (int lane = 0; lane < LANES; lane++) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}
#endif

INLINE Floats clamp(Floats x, float low, float high) {
  return lesser(greater(x, splat(low)), splat(high));
}

// To the nearest whole number: a sum this large has no bits left for a fraction.
INLINE Floats nearest(Floats x) { return (x + 12582912.0f) - 12582912.0f; }

INLINE int least(int a, int b) { return a < b ? a : b; }
INLINE int parts(int total, int size) { return (total + size - 1) / size; }
INLINE int round_up(int total, int size) { return parts(total, size) * size; }

INLINE Ints lane_numbers(void) {
  static const int32_t NUMBERS[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return *(const Ints *)NUMBERS;
}

SHARED __attribute__((noinline)) Floats load_part(const float *from, int count, float rest) {
  Floats x = splat(rest);
  for (int lane = 0; lane < count; lane++) x[lane] = from[lane];
  return x;
}

// Up to LANES values. Those past `count` are `rest`.
INLINE Floats load(const float *from, int count, float rest) {
  return __builtin_expect(count >= LANES, 1) ? *(const Floats *)from : load_part(from, count, rest);
}

INLINE void store(float *to, int count, Floats x) {
  if (__builtin_expect(count >= LANES, 1))
    *(Floats *)to = x;
  else
    for (int lane = 0; lane < count; lane++) to[lane] = x[lane];
}

INLINE void store_or_add(float *to, int count, int adds, Floats x) {
  if (adds) x += load(to, count, 0);
  store(to, count, x);
}

INLINE float total(Floats x) {
  float sums[4] = {0};
  UNROLLED
    for (int lane = 0; lane < LANES; lane++) sums[lane % 4] += x[lane];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE float largest(Floats x) {
  float peak = x[0];
  UNROLLED
    for (int lane = 1; lane < LANES; lane++) peak = x[lane] > peak ? x[lane] : peak;
  return peak;
}

// Good to 3e-7. Tiny results are zero, since products that underflow are very slow.
INLINE Floats exponential(Floats x) {
  static const float TERMS[] = {1, 1, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f};
  Floats bounded = clamp(x, -40, 40), power = nearest(bounded * 1.44269504f);
  Floats rest = fused(power, splat(2.12194440e-4f), fused(power, splat(-0.693359375f), bounded));
  Floats series = splat(TERMS[6]);
  UNROLLED
    for (int term = 5; term >= 0; term--) series = fused(series, rest, splat(TERMS[term]));
  Floats result = series * (Floats)((__builtin_convertvector(power, Ints) + 127) << 23);
  return choose(x < -40, splat(0), result);
}

// Moves the bits of 32-bit words, whatever they hold. Both sizes are multiples of LANES.
SHARED void transpose(const float *from, size_t from_stride, int rows, int columns, float *to,
                      size_t to_stride) {
#ifdef X86
  for (int top = 0; top < rows; top += 8) {
    for (int left = 0; left < columns; left += 4) {
      const float *corner = from + top * from_stride + left;
      __m256 in[4];
      UNROLLED
        for (int i = 0; i < 4; i++) {
          __m256 low = _mm256_castps128_ps256(_mm_loadu_ps(corner + i * from_stride));
          in[i] = _mm256_insertf128_ps(low, _mm_loadu_ps(corner + (i + 4) * from_stride), 1);
        }
      __m256 a = _mm256_unpacklo_ps(in[0], in[1]), b = _mm256_unpacklo_ps(in[2], in[3]);
      __m256 c = _mm256_unpackhi_ps(in[0], in[1]), d = _mm256_unpackhi_ps(in[2], in[3]);
      float *out = to + left * to_stride + top;
      _mm256_storeu_ps(out, _mm256_shuffle_ps(a, b, 0x44));
      _mm256_storeu_ps(out + to_stride, _mm256_shuffle_ps(a, b, 0xee));
      _mm256_storeu_ps(out + 2 * to_stride, _mm256_shuffle_ps(c, d, 0x44));
      _mm256_storeu_ps(out + 3 * to_stride, _mm256_shuffle_ps(c, d, 0xee));
    }
  }
#else
  for (int row = 0; row < rows; row++)
    for (int i = 0; i < columns; i++) to[i * to_stride + row] = from[row * from_stride + i];
#endif
}

// Shares out work: every thread that runs a kernel draws from one counter.
INLINE int next_task(int32_t *counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }
