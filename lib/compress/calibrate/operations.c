// The operations of layers.h on a window of text. Given a `gradient` of its output, each writes the
// gradients of its inputs instead.
#include <stdlib.h>

#include "../../math/layers.h"
#include "recurrent.c"

// The values of an activation that make one task.
enum { VALUE_RUN = 8192 };

void softmax(float *row, int count) { softmax_row(row, count); }

// Each of `runs` runs of `width` values.
void normalize(const float *x, int runs, int width, float epsilon, const float *gain,
               const float *bias, const float *gradient, float *out) {
  Norm norm = {gain, bias, width, epsilon};
  float units[width];
  for (size_t at = 0; at < (size_t)runs * width; at += width) {
    float inverse = normalize_row(&norm, x + at, units, out + at);
    if (gradient) normalize_row_back(&norm, units, inverse, gradient + at, 0, out + at);
  }
}

void activate(int32_t *counter, const float *x, const float *up, int count, int activation,
              const float *gradient, float *out, float *up_out) {
  Activation a = {x, up, out, gradient ? out : 0, up_out, count, activation};
  for (int first; (first = next_task(counter) * VALUE_RUN) < count;) {
    int end = least(count, first + VALUE_RUN);
    activate_run(&a, first, end - first);
    for (int i = first; gradient && i < end; i += LANES) {
      Floats factor = load(gradient + i, end - i, 0);
      store(out + i, end - i, load(out + i, end - i, 0) * factor);
      if (up_out) store(up_out + i, end - i, load(up_out + i, end - i, 0) * factor);
    }
  }
}

void rotate(float *x, int tokens, int heads, int width, int pairs, const float *cosines,
            const float *sines, float sign) {
  for (size_t token = 0; token < (size_t)tokens; token++) {
    rotate_heads(x + token * heads * width, heads, width, pairs, cosines + token * pairs,
                 sines + token * pairs, sign);
  }
}

// Heads that share keys and values each get their own gradients of them, so `k_out` and `v_out` are
// as wide as `q`. Gives 0 if out of memory.
int attend(int32_t *counter, const float *q, const float *k, const float *v, int tokens, int heads,
           int kv_heads, int width, int window_tokens, float scale, const float *gradient,
           float *out, float *k_out, float *v_out) {
  char *memory = malloc(4 * attention_floats(tokens, width) + CACHE_LINE);
  if (!memory) return 0;
  float *scratch = (float *)(memory + -(uintptr_t)memory % CACHE_LINE);
  Attention a = {q, k, v, gradient, out, heads, kv_heads, width, window_tokens, scale, {0, 0}};
  for (int head; (head = next_task(counter)) < heads;) {
    Heads part = {0, tokens, 0, head, 1, 0, 0, heads * width};
    if (gradient) part.k_out = k_out + head * width, part.v_out = v_out + head * width;
    attend_heads(&a, part, scratch);
  }
  free(memory);
  return 1;
}
