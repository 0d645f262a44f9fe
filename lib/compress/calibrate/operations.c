// The operations of a block other than its matrices. Given a `gradient` of its output, each writes
// the gradients of its inputs instead.
#include <math.h>
#include <stdlib.h>

#include "../../math/gemm.c"

// The queries that are scored at once, and the values of an activation that make one task.
enum { QUERY_RUN = 128, VALUE_RUN = 16384 };

void softmax(float *row, int count) {
  Floats peaks = splat(-INFINITY), sums = splat(0);
  for (int i = 0; i < count; i += LANES) peaks = greater(peaks, load(row + i, count - i, row[0]));
  float peak = peaks[0];
  for (int lane = 0; lane < LANES; lane++) peak = peaks[lane] > peak ? peaks[lane] : peak;
  for (int i = 0; i < count; i += LANES) {
    Floats odds = exponential(load(row + i, count - i, -INFINITY) - peak);
    store(row + i, count - i, odds);
    sums += odds;
  }
  float inverse = 1 / total(sums);
  for (int i = 0; i < count; i += LANES)
    store(row + i, count - i, load(row + i, count - i, 0) * inverse);
}

// Each of `runs` runs of `width` values. A bias makes it a layer norm rather than RMS.
void normalize(const float *x, int runs, int width, float epsilon, const float *gain,
               const float *bias, const float *gradient, float *out) {
  for (size_t at = 0; at < (size_t)runs * width; at += width) {
    double mean = 0, squares = 0, level = 0, along = 0;
    for (int i = 0; bias && i < width; i++) mean += x[at + i];
    mean /= width;
    for (int i = 0; i < width; i++) squares += (x[at + i] - mean) * (x[at + i] - mean);
    double inverse = 1 / sqrt(squares / width + epsilon);
    for (int i = 0; gradient && i < width; i++) {
      if (bias) level += gradient[at + i] * gain[i];
      along += gradient[at + i] * gain[i] * (x[at + i] - mean) * inverse;
    }
    level /= width, along /= width;
    for (int i = 0; i < width; i++) {
      double unit = (x[at + i] - mean) * inverse;
      out[at + i] = gradient ? (gradient[at + i] * gain[i] - level - unit * along) * inverse
                             : unit * gain[i] + (bias ? bias[i] : 0);
    }
  }
}

// x · sigmoid(linear · x + cubic · x³), times `up` if there is one.
void activate(int32_t *counter, const float *xs, const float *ups, int count, float linear,
              float cubic, const float *gradient, float *out, float *up_out) {
  for (int task; (task = next_task(counter)) < parts(count, VALUE_RUN);) {
    for (int i = task * VALUE_RUN; i < least(count, (task + 1) * VALUE_RUN); i += LANES) {
      Floats x = load(xs + i, count - i, 0), up = ups ? load(ups + i, count - i, 0) : splat(1);
      Floats open = 1 / (1 + exponential(-x * (linear + cubic * x * x)));
      Floats opened = open * (gradient ? load(gradient + i, count - i, 0) : splat(1));
      Floats slope = 1 + x * (linear + 3 * cubic * x * x) * (1 - open);
      store(out + i, count - i, opened * up * (gradient ? slope : x));
      if (up_out) store(up_out + i, count - i, opened * x);
    }
  }
}

// Rotary positions, in place. With `sign` -1 it takes a gradient back through them.
void rotate(float *x, int tokens, int heads, int head_width, int pairs, const float *cosines,
            const float *sines, float sign) {
  for (int head = 0; head < tokens * heads; head++, x += head_width) {
    for (int i = 0, at = head / heads * pairs; i < pairs; i++, at++) {
      float a = x[i], b = x[pairs + i];
      x[i] = a * cosines[at] - sign * b * sines[at];
      x[pairs + i] = b * cosines[at] + sign * a * sines[at];
    }
  }
}

// Element (row, k) is at[row * row_stride + k * k_stride].
typedef struct {
  const float *at;
  int rows, row_stride, k_stride;
} Operand;

INLINE size_t packed_words(int rows, int depth) {
  return (size_t)parts(rows, PANEL) * parts(depth, STEPS) * BLOCK_WORDS;
}

// c += factor · a bᵀ, on this thread alone.
static void add_product(Word *scratch, Operand a, Operand b, int depth, float factor, float *c,
                        int stride) {
  Word *right = scratch + packed_words(a.rows, depth);
  pack(&(int32_t){0}, a.at, a.rows, depth, a.row_stride, a.k_stride, 0, scratch);
  pack(&(int32_t){0}, b.at, b.rows, depth, b.row_stride, b.k_stride, 0, right);
  accumulate(&(int32_t){0}, scratch, right, a.rows, b.rows, depth, 0, 0, factor, c, stride);
}

// Causal attention over one window of text, added to `out`. Heads that share keys and values each
// get their own gradients of them, so `k_out` and `v_out` are as wide as `q`. Gives 0 if out of
// memory.
int attend(int32_t *counter, const float *q, const float *k, const float *v, int tokens, int heads,
           int kv_heads, int width, int window_tokens, float scale, const float *gradient,
           float *out, float *k_out, float *v_out) {
  int stride = heads * width, kv_stride = kv_heads * width, side = tokens + width;
  float *odds = malloc(4 * (2 * QUERY_RUN * tokens + 2 * packed_words(side, side)));
  if (!odds) return 0;
  float *slopes = odds + QUERY_RUN * tokens;
  Word *scratch = (Word *)(slopes + QUERY_RUN * tokens);
  for (int head; (head = next_task(counter)) < heads;) {
    for (int top = 0; top < tokens; top += QUERY_RUN) {
      int rows = least(QUERY_RUN, tokens - top), first = top + 1 - least(top + 1, window_tokens);
      int seen = top + rows - first, own = top * stride + head * width;
      int theirs = first * kv_stride + head / (heads / kv_heads) * width;
      memset(odds, 0, 4 * rows * seen);
      add_product(scratch, (Operand){q + own, rows, stride, 1},
                  (Operand){k + theirs, seen, kv_stride, 1}, width, scale, odds, seen);
      for (int row = 0; row < rows; row++) {
        int to = top + row + 1 - first, from = to - least(to, window_tokens);
        memset(odds + row * seen, 0, 4 * from);
        softmax(odds + row * seen + from, to - from);
        memset(odds + row * seen + to, 0, 4 * (seen - to));
      }
      if (!gradient) {
        add_product(scratch, (Operand){odds, rows, seen, 1},
                    (Operand){v + theirs, width, 1, kv_stride}, seen, 1, out + own, stride);
        continue;
      }
      memset(slopes, 0, 4 * rows * seen);
      add_product(scratch, (Operand){gradient + own, rows, stride, 1},
                  (Operand){v + theirs, seen, kv_stride, 1}, width, 1, slopes, seen);
      for (int at = 0; at < rows * seen; at += seen) {
        float level = 0;
        for (int i = at; i < at + seen; i++) level += odds[i] * slopes[i];
        for (int i = at; i < at + seen; i++) slopes[i] = odds[i] * (slopes[i] - level);
      }
      int back = first * stride + head * width;
      add_product(scratch, (Operand){slopes, rows, seen, 1},
                  (Operand){k + theirs, width, 1, kv_stride}, seen, scale, out + own, stride);
      add_product(scratch, (Operand){slopes, seen, 1, seen}, (Operand){q + own, width, 1, stride},
                  rows, scale, k_out + back, stride);
      add_product(scratch, (Operand){odds, seen, 1, seen},
                  (Operand){gradient + own, width, 1, stride}, rows, 1, v_out + back, stride);
    }
  }
  free(odds);
  return 1;
}
