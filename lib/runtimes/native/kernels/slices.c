// Small operations on slices of each token's row.

enum { NORMALIZE_SLICE, MULTIPLY_BY_SLICE, MULTIPLY_BY_SIGMOID };

// Slice i of a token starts at `first + i * step` of its input row. A norm changes it in place. The
// other operations multiply the output, whose rows hold as many slices end to end.
typedef struct {
  int64_t operation, count, width, first, step, input_width;
  const Norm *norm;
} Slices;

typedef struct {
  const Slices *slices;
  float *input, *output;
} SlicesCall;

static void apply_to_token(const void *task, int token) {
  const SlicesCall *call = task;
  const Slices *s = call->slices;
  for (int index = 0; index < s->count; index++) {
    float *slice = call->input + token * s->input_width + s->first + index * s->step;
    if (s->operation == NORMALIZE_SLICE) {
      normalize_row(s->norm, slice, slice);
      continue;
    }
    float *to = call->output + (token * s->count + index) * s->width;
    for (int i = 0; i < s->width; i += LANES) {
      Floats factor = load_up_to(slice + i, s->width - i);
      if (s->operation == MULTIPLY_BY_SIGMOID) factor = 1 / (1 + exponential(-factor));
      store_up_to(to + i, load_up_to(to + i, s->width - i) * factor, s->width - i);
    }
  }
}

EXPORT void apply_slices(Pool *pool, const Slices *slices, float *input, float *output,
                         int tokens) {
  SlicesCall call = {slices, input, output};
  if (tokens * slices->count * slices->width >= LEAST_SHARED_VALUES) {
    in_parallel(pool, tokens, apply_to_token, &call);
    return;
  }
  for (int token = 0; token < tokens; token++) apply_to_token(&call, token);
}

// cap * tanh(logit / cap), but for logits of `least` or less, which stand for tokens that are cut.
EXPORT void cap_logits(float *logits, int count, float cap, float least) {
  for (int i = 0; i < count; i += LANES) {
    Floats logit = load_up_to(logits + i, count - i);
    Floats capped = cap - 2 * cap / (1 + exponential(logit * (2 / cap)));
    Ints is_cut = logit <= least;
    store_up_to(logits + i, (Floats)((is_cut & (Ints)logit) | (~is_cut & (Ints)capped)), count - i);
  }
}
