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
#else
#define HOLD(x)
INLINE Floats fused(Floats a, Floats b, Floats c) { return a * b + c; }
INLINE Floats lesser(Floats a, Floats b) { return choose(a < b, a, b); }
INLINE Floats greater(Floats a, Floats b) { return choose(a > b, a, b); }
#endif

INLINE Floats clamp(Floats x, float low, float high) {
  return lesser(greater(x, splat(low)), splat(high));
}

// To the nearest whole number: a sum this large has no bits left for a fraction.
INLINE Floats nearest(Floats x) { return (x + 12582912.0f) - 12582912.0f; }

// Shares out work: every thread that runs a kernel draws from one counter.
INLINE int next_task(int32_t *counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }
