// The parts of a matrix product: packing PANEL lines of an operand, and multiplying packed lines.
//
// A line is the row or column along which a product sums. Packed, it is LANES words of header and
// then its steps, a 32-bit word each. The left operand has its lines one after another, and the
// right one has PANEL lines side by side. A word is a float or, where the product is `rounded`, two
// 16-bit integers, which x86 multiplies twice as fast.
#pragma once
#include "vector.h"

enum { PANEL = LANES == 16 ? 32 : 16, VECTORS = PANEL / LANES, TILE_ROWS = LANES == 16 ? 8 : 4 };
// The words of a header.
enum { UNIT, CORRECTION };
enum { BLOCK_VALUES = 32, CACHE_LINE = 64 };

typedef struct {
  float unit;
  int8_t values[BLOCK_VALUES];
} Block;

// A matrix of floats or of Blocks, which is also what `stride` counts.
typedef struct {
  const void *at;
  int64_t rows, columns, stride, quantized;
  // Its lines are its columns.
  int64_t across;
} Operand;

INLINE int lines_of(const Operand *x) { return x->across ? x->columns : x->rows; }
INLINE int depth_of(const Operand *x) { return x->across ? x->rows : x->columns; }
INLINE size_t line_words(int depth, int rounded) {
  return LANES + parts(depth, LANES << rounded) * LANES;
}

#ifdef X86
enum { CAN_ROUND = 1 };
INLINE Ints multiply_pairs(Ints a, Ints b) {
  return (Ints)X86(madd_epi16)((Register)a, (Register)b);
}

// The low halves of the words hold one vector, and the high halves the other.
INLINE Ints round_pair(Floats low, Floats high) {
  Register shifted = X86(slli_epi32)(X86(cvtps_epi32)(high), 16);
  return ((Ints)X86(cvtps_epi32)(low) & 0xffff) | (Ints)shifted;
}

INLINE Ints odd_words(Ints x) { return (Ints)X86(srli_epi64)((Register)x, 32); }

// Adds a0 · b0 + a1 · b1.
#if LANES == 16 ? defined(__AVX512VNNI__) : defined(__AVXVNNI__)
enum { CORRECTS = 0 };
#if LANES == 16
#define ADD_PAIRS _mm512_dpwssd_epi32
#else
#define ADD_PAIRS _mm256_dpwssd_avx_epi32
#endif
INLINE Ints add_steps(Ints sum, Ints a0, Ints a1, Ints b0, Ints b1) {
  Register first = ADD_PAIRS((Register)sum, (Register)a0, (Register)b0);
  return (Ints)ADD_PAIRS(first, (Register)a1, (Register)b1);
}
#else
// Winograd's inner product (1968) takes one multiplication, (a0 + b1) · (a1 + b0), and more ports
// add than multiply. Its surplus, a0 · a1 + b0 · b1, is known for each line: the CORRECTION.
enum { CORRECTS = 1 };
INLINE Ints add_steps(Ints sum, Ints a0, Ints a1, Ints b0, Ints b1) {
  Register x = X86(add_epi16)((Register)a0, (Register)b1);
  Register y = X86(add_epi16)((Register)a1, (Register)b0);
  return (Ints)X86(add_epi32)((Register)sum, X86(madd_epi16)(x, y));
}
#define IN_ASSEMBLY (LANES == 8)
#endif
#else
enum { CAN_ROUND = 0, CORRECTS = 0 };
SHARED Ints never_called(int first, ...) { (void)first, __builtin_trap(); }
#define multiply_pairs(...) never_called(0, __VA_ARGS__)
#define round_pair multiply_pairs
#define odd_words multiply_pairs
#define add_steps multiply_pairs
#endif

// Sums of integers may wrap on their way.
typedef uint32_t Words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

// Two lines no longer than 46,000 units have a product below 2³¹, whatever their depth, and two
// values of at most 16,383 have a sum that fits 16 bits. The floor stands for squares that
// underflow.
INLINE Floats unit_for(Floats peak, Floats squares, int depth) {
  return greater(peak * (1.f / 16383), root(squares + depth * 1e-36f) * (1.f / 46000));
}

SHARED void pack_line(const float *from, int depth, int rounded, float *line) {
  if (!rounded) {
    for (int k = 0; k < depth; k += LANES)
      *(Floats *)&line[LANES + k] = load(from + k, depth - k, 0);
    return;
  }
  Floats peaks[2] = {0}, squares[4] = {0};
  int whole = depth / (4 * LANES) * (4 * LANES);
  for (int k = 0; k < whole; k += 4 * LANES) {
    UNROLLED
      for (int i = 0; i < 4; i++) {
        Floats x = ((const Floats *)&from[k])[i];
        peaks[i % 2] = greater(peaks[i % 2], magnitude(x));
        squares[i] = fused(x, x, squares[i]);
      }
  }
  Floats peak = greater(peaks[0], peaks[1]);
  Floats square = (squares[0] + squares[1]) + (squares[2] + squares[3]);
  for (int k = whole; k < depth; k += LANES) {
    Floats x = load(from + k, depth - k, 0);
    peak = greater(peak, magnitude(x)), square = fused(x, x, square);
  }
  float unit = unit_for(splat(largest(peak)), splat(total(square)), depth)[0], inverse = 1 / unit;
  Words corrections = {0};
  Ints *steps = (Ints *)line + 1;
  for (int k = 0; k < depth; k += 2 * LANES) {
    Ints words = round_pair(load(from + k, depth - k, 0) * inverse,
                            load(from + k + LANES, depth - k - LANES, 0) * inverse);
    if (CORRECTS) corrections += (Words)multiply_pairs(words, odd_words(words));
    *steps++ = words;
  }
  Words header = (Words)splat(unit);
  header[CORRECTION] = 0;
  for (int lane = 0; lane < LANES; lane += 2) header[CORRECTION] -= corrections[lane];
  *(Words *)line = header;
}

// `values` has PANEL columns, and zeros up to a multiple of 2 × LANES rows.
SHARED void round_panel(const float *values, int depth, float *panel) {
  for (int v = 0; v < VECTORS; v++) {
    const Floats *from = (const Floats *)values + v;
    Floats peaks[2] = {0}, squares[4] = {0};
    for (int k = 0; k < depth; k += 4) {
      UNROLLED
        for (int i = 0; i < 4; i++) {
          Floats x = from[(k + i) * VECTORS];
          peaks[i % 2] = greater(peaks[i % 2], magnitude(x));
          squares[i] = fused(x, x, squares[i]);
        }
    }
    Floats square = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    Floats unit = unit_for(greater(peaks[0], peaks[1]), square, depth), inverse = 1 / unit;
    Words correction = {0};
    Ints *header = (Ints *)panel + v, *steps = header + PANEL;
    for (int k = 0; k < depth; k += 2 * LANES, from += 2 * PANEL, steps += PANEL) {
      UNROLLED
        for (int i = 0; i < PANEL; i += 2 * VECTORS) {
          Ints even = round_pair(from[i] * inverse, from[i + PANEL] * inverse);
          Ints odd = round_pair(from[i + VECTORS] * inverse, from[i + VECTORS + PANEL] * inverse);
          if (CORRECTS) correction -= (Words)multiply_pairs(even, odd);
          steps[i] = even, steps[i + VECTORS] = odd;
        }
    }
    header[UNIT * VECTORS] = (Ints)unit, header[CORRECTION * VECTORS] = (Ints)correction;
  }
}

// LANES values from (row, column) on, which is a multiple of LANES. Zeros past the last column.
INLINE Floats values_at(const Operand *x, size_t row, unsigned column) {
  int count = x->columns - column;
  if (!x->quantized) return load((const float *)x->at + row * x->stride + column, count, 0);
  if (count <= 0) return splat(0);
  const Block *block = (const Block *)x->at + row * x->stride + column / BLOCK_VALUES;
  const int8_t *bytes = block->values + column % BLOCK_VALUES;
#ifdef X86
  __m128i narrow = LANES == 16 ? _mm_loadu_si128((void *)bytes) : _mm_loadl_epi64((void *)bytes);
  return X86(cvtepi32_ps)(X86(cvtepi8_epi32)(narrow)) * block->unit;
#else
  return (Floats){bytes[0], bytes[1], bytes[2], bytes[3]} * block->unit;
#endif
}

// The scratch memory of `pack`.
#define PACKING_FLOATS(depth) (2 * PANEL * (size_t)((depth) + 3 * LANES))

// Packs the PANEL lines from `first` on, with zeros for those that the operand lacks.
SHARED void pack(const Operand *operand, int first, int rounded, int as_panel, float *to,
                 float *scratch) {
  const Operand x = *operand;
  int depth = depth_of(&x), padded = round_up(depth, LANES << rounded);
  size_t words = line_words(depth, rounded);
  float *packed = x.across == as_panel ? to : scratch, *values = scratch + PANEL * words;
  if (x.across) {
    if (!rounded) values = packed + PANEL * LANES;
    for (int k = 0; k < depth; k++) {
      if (!x.quantized) __builtin_prefetch((float *)x.at + k * x.stride + first + PANEL, 0, 2);
      UNROLLED
        for (int v = 0; v < VECTORS; v++)
          ((Floats *)values)[k * VECTORS + v] = values_at(&x, k, first + v * LANES);
    }
    memset(values + depth * PANEL, 0, 4 * PANEL * (padded - depth));
    if (rounded) round_panel(values, depth, packed);
    if (!as_panel) transpose(packed, PANEL, words, PANEL, to, words);
    return;
  }
  int count = least(PANEL, x.rows - first);
  for (int i = 0; i < count; i++) {
    for (int k = 0; x.quantized && k < depth; k += LANES)
      *(Floats *)&values[k] = values_at(&x, first + i, k);
    const float *row = x.quantized ? values : (const float *)x.at + (first + i) * x.stride;
    pack_line(row, depth, rounded, packed + i * words);
  }
  memset(packed + count * words, 0, 4 * words * (PANEL - count));
  if (as_panel) transpose(packed, words, PANEL, words, to, PANEL);
}

// Memory that is wanted next. A product fetches it bit by bit, so that nothing waits for it:
// `count` cache lines `step` bytes apart, and the same in each of `planes`.
typedef struct {
  const char *at;
  size_t step, plane_bytes;
  int count, planes;
} Ahead;

// What `pack` will read for the lines from `first` on.
INLINE Ahead ahead_of(const Operand *x, int first) {
  if (first >= lines_of(x)) return (Ahead){0};
  size_t row_bytes = x->stride * (x->quantized ? sizeof(Block) : 4);
  const char *at = x->at;
  if (!x->across)
    return (Ahead){at + first * row_bytes, CACHE_LINE, 0, PANEL * row_bytes / CACHE_LINE, 1};
  at += x->quantized ? (first + PANEL) * sizeof(Block) / BLOCK_VALUES : sizeof(float) * first;
  return (Ahead){at, row_bytes, CACHE_LINE, x->rows, x->quantized ? 1 : PANEL / 16};
}

// The CPU fetches the line beside each by itself.
INLINE Ahead panel_after(const float *panel, size_t words) {
  return (Ahead){(const char *)(panel + PANEL * words), 2 * CACHE_LINE, 0, PANEL * words / 32, 1};
}

// In every lane. As an integer, since arithmetic on floats may change the bits.
INLINE Words spread(const float *word) {
  uint32_t bits;
  memcpy(&bits, word, 4);
  return bits + (Words){0};
}

// LANES steps of a tile.
INLINE void add_run(Words sums[TILE_ROWS][VECTORS], const float *left, size_t words,
                    const Words *right, const int rounded) {
#if IN_ASSEMBLY
  // The same as below. It takes all 16 registers, and compilers add moves that cost a tenth.
#define ROW(address, first, second)                                                                \
  "vpbroadcastd 4*\\step" address ", %%ymm12\n vpbroadcastd 4*\\step+4" address ", %%ymm13\n"      \
  "vpaddw %%ymm10, %%ymm12, %%ymm14\n vpaddw %%ymm8, %%ymm13, %%ymm15\n"                           \
  "vpaddw %%ymm11, %%ymm12, %%ymm12\n vpaddw %%ymm9, %%ymm13, %%ymm13\n"                           \
  "vpmaddwd %%ymm14, %%ymm15, %%ymm14\n vpmaddwd %%ymm12, %%ymm13, %%ymm12\n"                      \
  "vpaddd %%ymm14, %" #first ", %" #first "\n vpaddd %%ymm12, %" #second ", %" #second "\n"
  if (rounded) {
    // clang-format off
    __asm__ volatile(".irp step, 0, 2, 4, 6\n"
            "vmovdqu 64*\\step(%11), %%ymm8\n vmovdqu 64*\\step+32(%11), %%ymm9\n"
            "vmovdqu 64*\\step+64(%11), %%ymm10\n vmovdqu 64*\\step+96(%11), %%ymm11\n"
            ROW("(%8)", 0, 1) ROW("(%8,%10)", 2, 3) ROW("(%9)", 4, 5) ROW("(%9,%10)", 6, 7)
            ".endr"
            : "+x"(sums[0][0]), "+x"(sums[0][1]), "+x"(sums[1][0]), "+x"(sums[1][1]),
              "+x"(sums[2][0]), "+x"(sums[2][1]), "+x"(sums[3][0]), "+x"(sums[3][1])
            : "r"(left), "r"(left + 2 * words), "r"(4 * words), "r"(right)
            : "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
    // clang-format on
    return;
  }
#undef ROW
#endif
  UNROLLED
    for (int step = 0; step < LANES; step += 2, right += 2 * VECTORS) {
      Words b[2 * VECTORS];
      UNROLLED
        for (int v = 0; v < 2 * VECTORS; v++) {
          b[v] = right[v];
          HOLD(b[v]);
        }
      UNROLLED
        for (int row = 0; row < TILE_ROWS; row++) {
          Words a0 = spread(left + row * words + step), a1 = spread(left + row * words + step + 1);
          UNROLLED
            for (int v = 0; v < VECTORS; v++) {
              Words sum = sums[row][v], b0 = b[v], b1 = b[VECTORS + v];
              if (rounded)
                sum = (Words)add_steps((Ints)sum, (Ints)a0, (Ints)a1, (Ints)b0, (Ints)b1);
              else
                sum = (Words)fused((Floats)a1, (Floats)b1,
                                   fused((Floats)a0, (Floats)b0, (Floats)sum));
              HOLD(sum);
              sums[row][v] = sum;
            }
        }
    }
}

// Gets `factor` times a product, plus `bias` in every row, and with `adds` plus what it held.
typedef struct {
  float *at;
  size_t stride;
  int rows, columns, adds;
  float factor;
  const float *bias;
} Target;

INLINE void multiply_panel_as(const float *left, const float *panel, size_t words, Target to,
                              Ahead ahead, const int rounded) {
  const Words *header = (const Words *)panel;
  Floats bias[VECTORS] = {0}, units[VECTORS];
  for (int v = 0; v < VECTORS; v++) {
    if (to.bias) bias[v] = load(to.bias + v * LANES, to.columns - v * LANES, 0);
    units[v] = splat(to.factor);
    if (rounded) units[v] *= (Floats)header[UNIT * VECTORS + v];
  }
  for (int top = 0, fetched = 0; top < to.rows; top += TILE_ROWS, left += TILE_ROWS * words) {
    float *corner = to.at + top * to.stride;
    const char *next = ahead.planes ? ahead.at + fetched * ahead.step : (const char *)panel;
    size_t next_step = ahead.planes ? ahead.step : 0;
    if (ahead.planes && (fetched += words / LANES - 1) >= ahead.count)
      fetched = 0, ahead.at += ahead.plane_bytes, ahead.planes--;
    Words sums[TILE_ROWS][VECTORS];
    UNROLLED
      for (int i = 0; i < TILE_ROWS * VECTORS; i++) {
        int row = i / VECTORS, v = i % VECTORS;
        if (v * LANES % 16 == 0) __builtin_prefetch(corner + row * to.stride + v * LANES, 1, 3);
        sums[row][v] = (Words){0};
        if (rounded && CORRECTS)
          sums[row][v] = spread(left + row * words + CORRECTION) + header[CORRECTION * VECTORS + v];
      }
    const Words *right = header + PANEL;
#pragma GCC unroll 1
    for (const float *run = left + LANES; run < left + words; run += LANES, right += PANEL) {
      __builtin_prefetch(next, 0, 2);
      next += next_step;
      add_run(sums, run, words, right, rounded);
    }
    int is_whole = to.columns >= PANEL && top + TILE_ROWS <= to.rows;
    float edge[TILE_ROWS][PANEL];
    UNROLLED
      for (int i = 0; i < TILE_ROWS * VECTORS; i++) {
        int row = i / VECTORS, v = i % VECTORS;
        Floats sum = (Floats)sums[row][v];
        if (rounded) sum = __builtin_convertvector((Ints)sum, Floats) * left[row * words + UNIT];
        sums[row][v] = (Words)fused(sum, units[v], bias[v]);
      }
    if (__builtin_expect(is_whole, 1)) {
      UNROLLED
        for (int i = 0; i < TILE_ROWS * VECTORS; i++) {
          int row = i / VECTORS, v = i % VECTORS;
          store_or_add(corner + row * to.stride + v * LANES, LANES, to.adds, (Floats)sums[row][v]);
        }
      continue;
    }
    UNROLLED
      for (int i = 0; i < TILE_ROWS * VECTORS; i++)
        ((Words *)edge)[i] = sums[i / VECTORS][i % VECTORS];
    for (int row = 0; row < least(TILE_ROWS, to.rows - top); row++, corner += to.stride)
      for (int i = 0; i < least(PANEL, to.columns); i++)
        corner[i] = edge[row][i] + (to.adds ? corner[i] : 0);
  }
}

// The packed lines of `left` times one panel, of whose columns the target takes the first.
SHARED void multiply_panel(const float *left, const float *panel, size_t words, int rounded,
                           Target to, Ahead ahead) {
  // The assembly does not declare the memory that it reads.
  __asm__ volatile("" ::: "memory");
  if (CAN_ROUND && rounded)
    multiply_panel_as(left, panel, words, to, ahead, 1);
  else
    multiply_panel_as(left, panel, words, to, ahead, 0);
}
