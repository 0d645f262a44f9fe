// Plain work that shows a host's speeds: a sum over main memory, and two matrix products in cache.
// Each kernel does at least one part of its work, goes on until `stop` is set, and gives the count.
#include <stddef.h>
#include <stdint.h>

#if defined(__AVX512BW__)
#define LANES 16
#define X86(name) _mm512_##name
#elif defined(__AVX2__) && defined(__FMA__)
#define LANES 8
#define X86(name) _mm256_##name
#else
#define LANES 4
#endif

#ifdef X86
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define UNROLLED(index, count)                                                                     \
  _Pragma("GCC unroll 16") for (int index = 0; index < (count); index++)
#define INLINE static inline __attribute__((always_inline))

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef long long Register __attribute__((vector_size(4 * LANES)));
typedef float Narrow __attribute__((vector_size(16), aligned(4), may_alias));

// As in c_probe.ts. A tile of sums fills most of the registers.
enum { SIDE = 512, ROW_VALUES = 1 << 16, PART_ROWS = 24, TILE_ROWS = 6, TILE_VECTORS = 2 };

INLINE int is_set(const int32_t *flag) { return __atomic_load_n(flag, __ATOMIC_RELAXED); }

INLINE Floats add_product(Floats sum, Floats a, Floats b) {
#ifdef X86
  return X86(fmadd_ps)(a, b, sum);
#elif defined(__aarch64__)
  return vfmaq_f32(sum, a, b);
#else
  return sum + a * b;
#endif
}

// Each lane gains the four products of its bytes, which are all below 128.
INLINE Ints add_dot(Ints sum, Ints a, Ints b) {
#if defined(__AVX512VNNI__) && LANES == 16
  return (Ints)_mm512_dpbusd_epi32((Register)sum, (Register)a, (Register)b);
#elif defined(__AVXVNNI__) && LANES == 8
  return (Ints)_mm256_dpbusd_avx_epi32((Register)sum, (Register)a, (Register)b);
#elif defined(X86)
  return sum +
         (Ints)X86(madd_epi16)(X86(maddubs_epi16)((Register)a, (Register)b), X86(set1_epi16)(1));
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
  return vdotq_s32(sum, (int8x16_t)a, (int8x16_t)b);
#else
  typedef int16_t Halves __attribute__((vector_size(4 * LANES)));
  Ints pairs = (Ints)(((Halves)a & 255) * ((Halves)b & 255) + ((Halves)a >> 8) * ((Halves)b >> 8));
  return sum + (pairs & 0xffff) + (pairs >> 16);
#endif
}

// A part is a row. The threads draw rows from `counter`, so that none finds its row in a cache.
int sum_rows(const int32_t *stop, int32_t *counter, const float *stream, int rows, float *sums) {
  int parts = 0;
  do {
    int row = __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED) % rows;
    const Narrow *from = (const Narrow *)(stream + (size_t)row * ROW_VALUES);
    Narrow even = {0}, odd = {0};
    for (int at = 0; at < ROW_VALUES / 4; at += 2) even += from[at], odd += from[at + 1];
    even += odd;
    sums[row] = even[0] + even[1] + even[2] + even[3];
    parts++;
  } while (!is_set(stop));
  return parts;
}

// A part is c = a b, for PART_ROWS rows of `a`. All are in 32-bit words: a float, or the bytes of
// four steps of the depth. `b` lies in panels, each as wide as a tile.
INLINE int multiply(const int32_t *stop, const int32_t *a, const Ints *b, Ints *c, int in_bytes) {
  int depth = in_bytes ? SIDE / 4 : SIDE, parts = 0;
  do {
    for (int left = 0; left < SIDE / LANES; left += TILE_VECTORS) {
      for (int top = 0; top < PART_ROWS; top += TILE_ROWS) {
        Ints dots[TILE_ROWS * TILE_VECTORS] = {0};
        Floats sums[TILE_ROWS * TILE_VECTORS] = {0};
        for (int k = 0; k < depth; k++) {
          UNROLLED(at, TILE_ROWS * TILE_VECTORS) {
            Ints x = a[(top + at / TILE_VECTORS) * depth + k] - (Ints){0};
            Ints w = b[left * depth + k * TILE_VECTORS + at % TILE_VECTORS];
            if (in_bytes)
              dots[at] = add_dot(dots[at], x, w);
            else
              sums[at] = add_product(sums[at], (Floats)x, (Floats)w);
          }
        }
        UNROLLED(at, TILE_ROWS * TILE_VECTORS) {
          int row = top + at / TILE_VECTORS, column = left + at % TILE_VECTORS;
          c[row * (SIDE / LANES) + column] = in_bytes ? dots[at] : (Ints)sums[at];
        }
      }
    }
    parts++;
  } while (!is_set(stop));
  return parts;
}

int multiply_floats(const int32_t *stop, const int32_t *a, const Ints *b, Ints *c) {
  return multiply(stop, a, b, c, 0);
}

int multiply_bytes(const int32_t *stop, const int32_t *a, const Ints *b, Ints *c) {
  return multiply(stop, a, b, c, 1);
}
