// c += sign · a bᵀ, on operands that are first packed into panels of 16 rows.
//
// A panel is a run of blocks: 16 scales, then STEPS steps of one 32-bit word for each row. A word
// is a float or, where the product is `rounded`, two 16-bit integers, which x86 multiplies twice as
// fast.
#include "vector.h"

enum { PANEL = 16, STEPS = 128, BLOCK_WORDS = PANEL * (1 + STEPS), VECTORS = PANEL / LANES };
// Eight sums at a time keep the multipliers busy and fit the registers.
enum { PASS_ROWS = 8 / VECTORS };
// The panels of a task. Those of `a` stay in the cache while those of `b` pass.
enum { TASK_ROWS = 4, TASK_COLUMNS = 32 };
// The 256 products of a block then add up to just under 2³¹.
static const float LARGEST_INTEGER = 2896;

typedef union {
  float real;
  int32_t pair;
} Word;

#ifdef X86
int can_round(void) { return 1; }
INLINE Ints add_pairs(Ints sum, int32_t a, Ints b) {
  Register left = X86(set1_epi32)(a);
#if defined(__AVX512VNNI__) && defined(__AVX512BW__)
  return (Ints)_mm512_dpwssd_epi32((Register)sum, left, (Register)b);
#else
  return sum + (Ints)X86(madd_epi16)(left, (Register)b);
#endif
}
#else
int can_round(void) { return 0; }
INLINE Ints add_pairs(Ints sum, int32_t a, Ints b) { __builtin_trap(); }
#endif

static void round_block(float values[][PANEL], Word *block) {
  for (int at = 0; at < PANEL; at += LANES) {
    Floats peak = splat(1e-30f);
    for (int k = 0; k < 2 * STEPS; k++) peak = greater(magnitude(*(Floats *)&values[k][at]), peak);
    Floats inverse = LARGEST_INTEGER / peak;
    *(Floats *)&block[at] = peak / LARGEST_INTEGER;
    for (int step = 0; step < STEPS; step++) {
      Ints even =
          __builtin_convertvector(nearest(*(Floats *)&values[2 * step][at] * inverse), Ints);
      Ints odd =
          __builtin_convertvector(nearest(*(Floats *)&values[2 * step + 1][at] * inverse), Ints);
      *(Ints *)&block[PANEL * (1 + step) + at] = (even & 0xffff) + odd * 0x10000;
    }
  }
}

// The same for one row whose values lie side by side, which spares half of the transposing.
static void round_row(const float *values, Word *block) {
  typedef int16_t Shorts __attribute__((vector_size(2 * LANES)));
  Floats peaks = splat(1e-30f);
  for (int k = 0; k < 2 * STEPS; k += LANES)
    peaks = greater(magnitude(*(const Floats *)&values[k]), peaks);
  float peak = 0;
  for (int lane = 0; lane < LANES; lane++) peak = peaks[lane] > peak ? peaks[lane] : peak;
  block->real = peak / LARGEST_INTEGER;
  for (int k = 0; k < 2 * STEPS; k += LANES) {
    Floats whole = nearest(*(const Floats *)&values[k] * (LARGEST_INTEGER / peak));
    union {
      Shorts shorts;
      int32_t pairs[LANES / 2];
    } narrow = {__builtin_convertvector(__builtin_convertvector(whole, Ints), Shorts)};
    UNROLLED
      for (int i = 0; i < LANES / 2; i++) block[PANEL * (1 + k / 2 + i)].pair = narrow.pairs[i];
  }
}

// Element (row, k) of the operand is from[row * row_stride + k * k_stride].
void pack(int32_t *counter, const float *from, int rows, int depth, int row_stride, int k_stride,
          int rounded, Word *to) {
  int block_depth = STEPS << rounded, blocks = parts(depth, block_depth),
      panels = parts(rows, PANEL);
  float values[2 * STEPS][PANEL];
  for (int task; (task = next_task(counter)) < blocks * parts(panels, 8);) {
    int index = task % blocks, first = task / blocks * 8;
    int width = least(block_depth, depth - index * block_depth);
    for (int panel = first; panel < least(panels, first + 8); panel++) {
      int height = least(PANEL, rows - panel * PANEL);
      const float *corner =
          from + (size_t)panel * PANEL * row_stride + (size_t)index * block_depth * k_stride;
      Word *block = to + ((size_t)panel * blocks + index) * BLOCK_WORDS;
      if (rounded && k_stride == 1 && height == PANEL && width == block_depth) {
        for (int row = 0; row < PANEL; row++)
          round_row(corner + (size_t)row * row_stride, block + row);
        continue;
      }
      if (height < PANEL || width < block_depth) memset(values, 0, sizeof values);
      if (row_stride == 1 && height == PANEL) {
        for (int k = 0; k < width; k++) {
          memcpy(values[k], corner + (size_t)k * k_stride, 4 * PANEL);
          __builtin_prefetch(corner + (size_t)k * k_stride + 2 * PANEL, 0, 2);
        }
      } else {
        for (int row = 0; row < height; row++) {
          const float *line = corner + (size_t)row * row_stride;
#pragma GCC unroll 8
          for (int k = 0; k < width; k++) values[k][row] = line[(size_t)k * k_stride];
        }
      }
      if (rounded)
        round_block(values, block);
      else
        memcpy(block + PANEL, values, 4 * PANEL * STEPS);
    }
  }
}

INLINE void multiply_blocks(const Word *a, const Word *b, int steps, const int rounded,
                            Floats tile[PANEL][VECTORS]) {
  for (int top = 0; top < PANEL; top += PASS_ROWS) {
    Ints whole[PASS_ROWS][VECTORS] = {0};
    Floats real[PASS_ROWS][VECTORS] = {0};
// Unrolled, GCC keeps some of the sums on the stack.
#pragma GCC unroll 1
    for (int at = PANEL; at <= PANEL * steps; at += PANEL) {
      Floats right[VECTORS];
      UNROLLED
        for (int v = 0; v < VECTORS; v++) {
          right[v] = *(const Floats *)&b[at + v * LANES];
          HOLD(right[v]);
        }
      UNROLLED
        for (int row = 0; row < PASS_ROWS; row++) {
          Word left = a[at + top + row];
          UNROLLED
            for (int v = 0; v < VECTORS; v++) {
              if (rounded) {
                whole[row][v] = add_pairs(whole[row][v], left.pair, (Ints)right[v]);
                HOLD(whole[row][v]);
              } else {
                real[row][v] = fused(splat(left.real), right[v], real[row][v]);
                HOLD(real[row][v]);
              }
            }
        }
    }
    UNROLLED
      for (int row = 0; row < PASS_ROWS; row++) {
        UNROLLED
          for (int v = 0; v < VECTORS; v++) {
            Floats scale = a[top + row].real * *(const Floats *)&b[v * LANES];
            // Without this, GCC keeps a second copy of each sum in the loop above, and spills.
            if (rounded) HOLD(whole[row][v]);
            if (rounded) real[row][v] = __builtin_convertvector(whole[row][v], Floats) * scale;
            tile[top + row][v] += real[row][v];
          }
      }
  }
}

// With `upper`, tiles that lie wholly below the diagonal are left as they are.
void accumulate(int32_t *counter, const Word *a, const Word *b, int rows, int columns, int depth,
                int rounded, int upper, float sign, float *c, int stride) {
  int steps = parts(depth, 1 << rounded), blocks = parts(steps, STEPS);
  int row_panels = parts(rows, PANEL), column_panels = parts(columns, PANEL);
  int row_tasks = parts(row_panels, TASK_ROWS);
  for (int task; (task = next_task(counter)) < row_tasks * parts(column_panels, TASK_COLUMNS);) {
    int top = task % row_tasks * TASK_ROWS, left = task / row_tasks * TASK_COLUMNS;
    for (int j = left; j < least(column_panels, left + TASK_COLUMNS); j++) {
      for (int i = top; i < least(upper ? j + 1 : row_panels, top + TASK_ROWS); i++) {
        int height = least(PANEL, rows - i * PANEL), width = least(PANEL, columns - j * PANEL);
        float *corner = c + (size_t)i * PANEL * stride + j * PANEL;
        for (int row = 0; row < height; row++) {
          __builtin_prefetch(corner + (size_t)row * stride + PANEL - 1, 1, 2);
        }
        Floats tile[PANEL][VECTORS] = {0};
        for (int index = 0; index < blocks; index++) {
          const Word *x = a + ((size_t)i * blocks + index) * BLOCK_WORDS;
          const Word *y = b + ((size_t)j * blocks + index) * BLOCK_WORDS;
          int count = least(STEPS, steps - index * STEPS);
          if (rounded)
            multiply_blocks(x, y, count, 1, tile);
          else
            multiply_blocks(x, y, count, 0, tile);
        }
        for (int row = 0; row < height; row++) {
          float *line = corner + (size_t)row * stride;
          if (width == PANEL) {
            for (int v = 0; v < VECTORS; v++) ((Floats *)line)[v] += sign * tile[row][v];
          } else {
            for (int at = 0; at < width; at++) line[at] += sign * tile[row][at / LANES][at % LANES];
          }
        }
      }
    }
  }
}
