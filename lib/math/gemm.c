// c += sign · a bᵀ, for matrices of any size. Both are first packed whole, a slice of the depth at
// a time, so that a panel stays in the cache.
#include "product.h"

// A task's rows of `a` stay in the cache while its columns of `b` pass. CPUs with
// AVX-512 have twice the cache.
enum { SLICE = LANES == 16 ? 2048 : 1024, TASK_ROWS = SLICE / 16 };
enum { TASK_COLUMNS = 512 * 1024 / SLICE };

int can_round(void) { return CAN_ROUND; }

INLINE size_t slice_start(int lines, int first, int rounded) {
  return first / SLICE * line_words(SLICE, rounded) * round_up(lines, PANEL);
}

// For each line, once their count is rounded up to 32.
int packed_words(int depth, int rounded) {
  return depth / SLICE * line_words(SLICE, rounded) + line_words(depth % SLICE, rounded);
}

// The lines are the rows of `from` or, `across`, its columns.
void pack_operand(int32_t *counter, const float *from, int lines, int depth, int stride, int across,
                  int rounded, int is_right, float *to) {
  _Alignas(CACHE_LINE) float scratch[PACKING_FLOATS(SLICE)];
  int runs = parts(lines, TASK_ROWS);
  for (int task; (task = next_task(counter)) < runs * parts(depth, SLICE);) {
    int first = task / runs * SLICE, count = least(SLICE, depth - first);
    Operand x = {from + first, lines, count, stride, 0, 0};
    if (across) x = (Operand){from + (size_t)first * stride, count, lines, stride, 0, 1};
    float *slice = to + slice_start(lines, first, rounded);
    for (int top = task % runs * TASK_ROWS, end = least(lines, top + TASK_ROWS); top < end;
         top += PANEL)
      pack(&x, top, rounded, is_right, slice + top * line_words(count, rounded), scratch);
  }
}

// With `upper`, what lies below the diagonal may be left as it is.
void accumulate(int32_t *counter, const float *a, const float *b, int rows, int columns, int depth,
                int rounded, int upper, float sign, float *c, int stride) {
  int runs = parts(rows, TASK_ROWS);
  for (int task; (task = next_task(counter)) < runs * parts(columns, TASK_COLUMNS);) {
    int top = task % runs * TASK_ROWS, left = task / runs * TASK_COLUMNS;
    for (int first = 0; first < depth; first += SLICE) {
      size_t words = line_words(least(SLICE, depth - first), rounded);
      const float *lines = a + slice_start(rows, first, rounded) + top * words;
      for (int j = left; j < least(columns, left + TASK_COLUMNS); j += PANEL) {
        int height = least(TASK_ROWS, (upper ? least(rows, j + PANEL) : rows) - top);
        if (height <= 0) continue;
        const float *panel = b + slice_start(columns, first, rounded) + j * words;
        Target to = {c + (size_t)top * stride + j, stride, height, columns - j, 1, sign, 0};
        multiply_panel(lines, panel, words, rounded, to, panel_after(panel, words));
      }
    }
  }
}
