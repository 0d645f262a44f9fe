// One vector of 32-bit lanes, so that each kernel is written once. Arithmetic uses the compiler's
// vector operators. The rest comes from a header for each instruction set, and vector_plain.h says
// what each of those functions means.
#pragma once
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined(__SANITIZE_ADDRESS__) || defined(SMALL_BUILD)
// One slow copy of each kernel, and not one for each type: those take minutes with a sanitizer.
#define INLINE static __attribute__((noinline, unused))
#define UNROLLED(index, count) for (int index = 0; index < (count); index++)
#else
#define INLINE static inline __attribute__((always_inline))
// A loop whose count is known when it is compiled, so that its arrays can live in registers.
#define UNROLLED(index, count)                                                                     \
  _Pragma("GCC unroll 32") for (int index = 0; index < (count); index++)
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#ifndef LANES
#ifdef __AVX512BW__
#define LANES 16
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define LANES 8
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
#define LANES 4
#else
#define LANES 1
#endif
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));

INLINE uint32_t read_word(const void *from) {
  uint32_t word;
  memcpy(&word, from, sizeof word);
  return word;
}

#if LANES == 16
#include "vector_avx512.h"
#elif LANES == 8
#include "vector_avx2.h"
#elif LANES == 4
#include "vector_neon.h"
#else
#include "vector_plain.h"
#endif

#ifdef HALF_SUMS
// How many words of codes a partial sum takes before it could overflow.
INLINE int partial_words(int bits) { return bits < 7 ? 128 >> bits : 1; }

// Prepares a factor of 16 bits for `widen_times`.
INLINE Ints as_factor(Ints values) {
  return (Ints)(((Words)values & 0xffff) | (Words)values << 16);
}

// Makes one sum of each lane of a partial sum, and multiplies it.
INLINE Ints widen_times(Ints partial, Ints factor) { return multiply_pairs(partial, factor); }

INLINE Ints widen(Ints partial) { return multiply_pairs(partial, (Ints){0} + 0x00010001); }
#else
INLINE int partial_words(int bits) { return (void)bits, 8; }

INLINE Ints as_factor(Ints values) { return values; }

INLINE Ints widen_times(Ints partial, Ints factor) { return partial * factor; }

INLINE Ints widen(Ints partial) { return partial; }
#endif

INLINE Floats splat(float value) { return value - (Floats){0}; }

INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

INLINE Floats load(const void *from) {
  Floats values;
  memcpy(&values, from, sizeof values);
  return values;
}

INLINE void store(void *to, Floats values) { memcpy(to, &values, sizeof values); }

// For the end of a row: lanes from `count` on are zero, and their memory is not touched.
INLINE Floats load_up_to(const float *from, int count) {
  if (__builtin_expect(count >= LANES, 1)) return load(from);
  float lanes[LANES] = {0};
  for (int i = 0; i < count; i++) lanes[i] = from[i];
  return load(lanes);
}

INLINE void store_up_to(float *to, Floats values, int count) {
  if (__builtin_expect(count >= LANES, 1)) return store(to, values);
  float lanes[LANES];
  store(lanes, values);
  for (int i = 0; i < count; i++) to[i] = lanes[i];
}

// Adding this rounds a small float to an integer, which is then in the low bits of the sum.
#define ROUNDER 12582912.0f

// Within 3 parts in 10 million. It is exactly 1 at 0, exactly 0 under -87.7, and keeps a NaN.
INLINE Floats exponential(Floats x) {
  x = -larger(splat(-88), -larger(splat(-88), x));
  Floats shifted = multiply_add(x, splat(1.44269504f), splat(ROUNDER));
  Floats power = shifted - ROUNDER;
  Floats rest = multiply_add(power, splat(-0.693359375f), x);
  rest = multiply_add(power, splat(2.12194440e-4f), rest);
  static const float taylor[] = {1 / 120.0f, 1 / 24.0f, 1 / 6.0f, 1 / 2.0f, 1, 1};
  Floats series = splat(1 / 720.0f);
  UNROLLED(i, 6) series = multiply_add(series, rest, splat(taylor[i]));
  return series * (Floats)(((Words)shifted + 127) << 23);
}
