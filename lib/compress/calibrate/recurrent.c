// The operations of recurrent sublayers on a window of text. Given a `gradient` of its output, each
// writes the gradients of its inputs instead.

// `filter` is `[taps][channels]`, oldest first.
void convolve(const float *x, const float *filter, int tokens, int channels, int taps, int back,
              float *out) {
  for (int token = 0; token < tokens; token++) {
    for (int tap = 0; tap < taps; tap++) {
      int64_t other = token + (back ? 1 : -1) * (taps - 1 - tap);
      if (other < 0 || other >= tokens) continue;
      for (int i = 0; i < channels; i += LANES) {
        int left = channels - i;
        Floats term =
            load(filter + tap * channels + i, left, 0) * load(x + other * channels + i, left, 0);
        store_or_add(out + (int64_t)token * channels + i, left, 1, term);
      }
    }
  }
}

// to = keep * to + factor * from
INLINE void blend(float *to, float keep, const float *from, float factor, int count) {
  for (int i = 0; i < count; i += LANES) {
    int left = count - i;
    store(to + i, left, load(to + i, left, 0) * keep + load(from + i, left, 0) * factor);
  }
}

INLINE float inner(const float *a, const float *b, int count) {
  Floats sums = {0};
  for (int i = 0; i < count; i += LANES)
    sums += load(a + i, count - i, 0) * load(b + i, count - i, 0);
  return total(sums);
}

// One head. Each pointer is to the first token's values. A token's `gates` are the logarithm of the
// decay, and the rate of learning.
typedef struct {
  const float *q, *k, *v, *gates;
  int64_t tokens, width, stride, gate_stride;
} DeltaHead;

// The state is `[key][value]`. For the way back it keeps each token's decayed state, and its error.
static void delta_forward(DeltaHead h, float *state, float *kept, float *out) {
  int width = h.width;
  memset(state, 0, sizeof(float) * width * width);
  for (int64_t t = 0; t < h.tokens; t++) {
    const float *q = h.q + t * h.stride, *k = h.k + t * h.stride,
                *gates = h.gates + t * h.gate_stride;
    float error[width], decay = __builtin_expf(gates[0]);
    memcpy(error, h.v + t * h.stride, sizeof error);
    for (int i = 0; i < width; i++) blend(error, 1, state + i * width, -decay * k[i], width);
    if (kept) {
      float *own = kept + t * (width + 1) * width;
      for (int i = 0; i < width * width; i++) own[i] = decay * state[i];
      memcpy(own + width * width, error, sizeof error);
    }
    for (int i = 0; i < width; i++) {
      blend(state + i * width, decay, error, gates[1] * k[i], width);
      if (out) blend(out + t * h.stride, 1, state + i * width, q[i], width);
    }
  }
}

static void delta_back(DeltaHead h, float *of_state, const float *kept, const float *gradient,
                       float *of_q, float *of_k, float *of_v, float *of_gates) {
  int width = h.width;
  memset(of_state, 0, sizeof(float) * width * width);
  float later_decay = 1;
  for (int64_t t = h.tokens - 1; t >= 0; t--) {
    int64_t at = t * h.stride;
    const float *q = h.q + at, *k = h.k + at, *of_out = gradient + at;
    const float *decayed = kept + t * (width + 1) * width, *error = decayed + width * width;
    float rate = h.gates[t * h.gate_stride + 1], along = rate * inner(error, of_out, width);
    float of_update[width], of_log_decay = 0;
    memset(of_update, 0, sizeof of_update);
    for (int i = 0; i < width; i++) {
      of_q[at + i] = inner(decayed + i * width, of_out, width) + k[i] * along;
      blend(of_state + i * width, later_decay, of_out, q[i], width);
      blend(of_update, 1, of_state + i * width, k[i], width);
    }
    for (int i = 0; i < width; i++) {
      float *row = of_state + i * width;
      of_k[at + i] =
          rate * (inner(row, error, width) - inner(decayed + i * width, of_update, width));
      blend(row, 1, of_update, -rate * k[i], width);
      of_log_decay += inner(row, decayed + i * width, width);
      of_v[at + i] = rate * of_update[i];
    }
    of_gates[t * h.gate_stride] = of_log_decay;
    of_gates[t * h.gate_stride + 1] = inner(of_update, error, width);
    later_decay = __builtin_expf(h.gates[t * h.gate_stride]);
  }
}

// Every head has its own queries and keys here. Gives 0 if out of memory.
int delta_rule(int32_t *counter, const float *q, const float *k, const float *v, const float *gates,
               int tokens, int heads, int width, const float *gradient, float *out, float *k_out,
               float *v_out, float *gates_out) {
  float *state = malloc(sizeof(float) * (width + 1) * width * (gradient ? tokens + 1 : 1));
  if (!state) return 0;
  float *kept = state + width * width;
  for (int head; (head = next_task(counter)) < heads;) {
    int at = head * width;
    DeltaHead h = {q + at, k + at, v + at,        gates + 2 * head,
                   tokens, width,  heads * width, 2 * heads};
    delta_forward(h, state, gradient ? kept : 0, gradient ? 0 : out + at);
    if (gradient) {
      delta_back(h, state, kept, gradient + at, out + at, k_out + at, v_out + at,
                 gates_out + 2 * head);
    }
  }
  free(state);
  return 1;
}
