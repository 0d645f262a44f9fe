// Sublayers that carry a state from token to token: a gated delta rule, and a short convolution.
// Both go a token at a time, so that no result depends on where a pass or a run ends. A state is:
//
//   history   [tap][channel]                   the latest inputs of the convolution
//   matrices  [value head][strip][key][column] a delta rule's only

// The most tokens in a run, and the rows of a sequence's log.
#define RUN_TOKENS 32
#define MAX_TAPS 8
#define MAX_DELTA_WIDTH 256
// The columns of a matrix do not meet, so it goes in strips that stay in the first-level cache.
#define STRIP_VECTORS 4
#define STRIP_COLUMNS (STRIP_VECTORS * LANES)
#define DELTA_EPSILON 1e-6f

// Tokens that lead from one state to another. A state of -1 is zeros, or is not kept.
typedef struct {
  int32_t from, to;
  // -1 for tokens of the pass. Otherwise the sequence whose log has them, and they give no output.
  int32_t log;
  // A row of the pass, or a position in the sequence.
  int32_t first, count;
} StateRun;

typedef struct {
  int64_t channels, taps;
  // `[tap][channel]`, oldest first.
  const float *filter;
  // No heads means no delta rule.
  int64_t key_heads, value_heads, head_width;
  const float *decay_rates, *step_bias;
  const Norm *head_norm;
  // This sublayer's part of the first state, and the floats from one state to the next.
  float *states;
  int64_t state_floats;
  // `[sequence][position % RUN_TOKENS]`: input rows of earlier passes.
  const float *logs;
  int64_t input_width;
  // They are done in order, and end with one of no tokens.
  const StateRun *runs;
} Recurrence;

typedef struct {
  const Recurrence *recurrence;
  const float *input;
  float *output;
} RecurrentCall;

typedef struct {
  const float *from, *rows[RUN_TOKENS];
  float *to, *output;
  int count;
} OpenRun;

static OpenRun open_run(const RecurrentCall *call, StateRun run, int64_t output_width) {
  const Recurrence *r = call->recurrence;
  OpenRun open = {.count = run.count};
  if (run.from >= 0) open.from = r->states + run.from * r->state_floats;
  if (run.to >= 0) open.to = r->states + run.to * r->state_floats;
  if (run.log < 0) open.output = call->output + run.first * output_width;
  for (int t = 0; t < run.count; t++) {
    int64_t row = run.log < 0 ? run.first + t : run.log * RUN_TOKENS + (run.first + t) % RUN_TOKENS;
    open.rows[t] = (run.log < 0 ? call->input : r->logs) + row * r->input_width;
  }
  return open;
}

typedef float RunValues[RUN_TOKENS][MAX_DELTA_WIDTH];

// Convolves `width` channels, in place, and moves their history on. Lanes past the end become zero.
static void convolve(const Recurrence *r, const OpenRun *run, int first, int width, RunValues x) {
  int past = r->taps - 1;
  for (int i = 0; i < width; i += LANES) {
    int left = width - i, channel = first + i;
    Floats taps[MAX_TAPS], line[MAX_TAPS + RUN_TOKENS];
    for (int j = 0; j <= past; j++)
      taps[j] = load_up_to(r->filter + j * r->channels + channel, left);
    for (int j = 0; j < past; j++) {
      line[j] = run->from ? load_up_to(run->from + j * r->channels + channel, left) : splat(0);
    }
    for (int t = 0; t < run->count; t++) {
      line[past + t] = load_up_to(x[t] + i, left);
      Floats sum = {0};
      for (int j = 0; j <= past; j++) sum = multiply_add(taps[j], line[t + j], sum);
      store(x[t] + i, r->key_heads ? activate(SILU, sum) : sum);
    }
    for (int j = 0; run->to && j < past; j++) {
      store_up_to(run->to + j * r->channels + channel, line[run->count + j], left);
    }
  }
}

static void convolve_inputs(const Recurrence *r, const OpenRun *run, int first, RunValues x) {
  for (int t = 0; t < run->count; t++) {
    memcpy(x[t], run->rows[t] + first, r->head_width * sizeof(float));
  }
  convolve(r, run, first, r->head_width, x);
}

// A row of the input is b, c and x. The output is c times the convolution of b times x.
static void convolve_channels(const void *task, int index) {
  const RecurrentCall *call = task;
  const Recurrence *r = call->recurrence;
  int first = index * MAX_DELTA_WIDTH, width = MIN(MAX_DELTA_WIDTH, r->channels - first);
  _Alignas(LINE_BYTES) RunValues x;
  for (const StateRun *each = r->runs; each->count; each++) {
    OpenRun run = open_run(call, *each, r->channels);
    for (int t = 0; t < run.count; t++) {
      const float *b = run.rows[t] + first;
      for (int i = 0; i < width; i++) x[t][i] = b[i] * b[2 * r->channels + i];
    }
    convolve(r, &run, first, width, x);
    for (int t = 0; run.output && t < run.count; t++) {
      const float *c = run.rows[t] + r->channels + first;
      for (int i = 0; i < width; i++) run.output[t * r->channels + first + i] = c[i] * x[t][i];
    }
  }
}

static float inner_product(const float *a, const float *b, int width) {
  Floats sums = {0};
  for (int i = 0; i < width; i += LANES) sums = multiply_add(load(a + i), load(b + i), sums);
  return sum_of_lanes(sums);
}

static void scale_to_length(float *x, int width, float length) {
  float scale = length / sqrtf(inner_product(x, x, width) + DELTA_EPSILON);
  for (int i = 0; i < width; i += LANES) store(x + i, load(x + i) * scale);
}

typedef struct {
  const float *query, *key;
  float decay, rate, query_by_key;
} DeltaStep;

// One token on one strip of a state. `values` become the strip's output.
static void step_strip(DeltaStep step, int width, const float *from, float *to, float *values,
                       int columns) {
  Floats recalled[STRIP_VECTORS] = {0}, read[STRIP_VECTORS] = {0}, update[STRIP_VECTORS];
  for (int i = 0; i < width; i++) {
    UNROLLED(v, STRIP_VECTORS) {
      Floats row = load(from + i * STRIP_COLUMNS + v * LANES);
      recalled[v] = multiply_add(row, splat(step.key[i]), recalled[v]);
      read[v] = multiply_add(row, splat(step.query[i]), read[v]);
    }
  }
  UNROLLED(v, STRIP_VECTORS) {
    Floats value = load_up_to(values + v * LANES, columns - v * LANES);
    update[v] = multiply_add(recalled[v], splat(-step.decay), value) * step.rate;
    store(values + v * LANES,
          multiply_add(update[v], splat(step.query_by_key), read[v] * step.decay));
  }
  for (int i = 0; i < width; i++) {
    UNROLLED(v, STRIP_VECTORS) {
      Floats row = load(from + i * STRIP_COLUMNS + v * LANES) * step.decay;
      store(to + i * STRIP_COLUMNS + v * LANES, multiply_add(update[v], splat(step.key[i]), row));
    }
  }
}

EXPORT int delta_matrix_floats(int width) {
  return width * ((width + STRIP_COLUMNS - 1) / STRIP_COLUMNS * STRIP_COLUMNS);
}

// A row of the input is the queries, keys and values, then the gates, the steps and the rates.
static void step_value_head(const Recurrence *r, const OpenRun *run, int head, DeltaStep *steps) {
  int width = r->head_width, values = r->value_heads * width;
  _Alignas(LINE_BYTES) RunValues x;
  _Alignas(LINE_BYTES) float unkept[MAX_DELTA_WIDTH * STRIP_COLUMNS];
  convolve_inputs(r, run, r->channels - values + head * width, x);
  for (int t = 0; t < run->count; t++) {
    const float *own = run->rows[t] + r->channels + values + head;
    float time = own[0] + r->step_bias[head];
    steps[t].decay = expf(r->decay_rates[head] * (time > 20 ? time : log1pf(expf(time))));
    steps[t].rate = 1 / (1 + expf(-own[r->value_heads]));
  }
  int64_t at = (r->taps - 1) * r->channels + (int64_t)head * delta_matrix_floats(width);
  for (int first = 0; first < width; first += STRIP_COLUMNS, at += width * STRIP_COLUMNS) {
    float *to = run->to ? run->to + at : unkept;
    const float *from =
        run->from ? run->from + at : memset(to, 0, sizeof(float) * width * STRIP_COLUMNS);
    for (int t = 0; t < run->count; t++, from = to) {
      step_strip(steps[t], width, from, to, x[t] + first, width - first);
    }
  }
  for (int t = 0; run->output && t < run->count; t++) {
    normalize_row(r->head_norm, x[t], x[t]);
    for (int i = 0; i < width; i += LANES) {
      Floats gate = load_up_to(run->rows[t] + r->channels + head * width + i, width - i);
      store_up_to(run->output + t * values + head * width + i,
                  load(x[t] + i) * activate(SILU, gate), width - i);
    }
  }
}

static void step_key_head(const void *task, int key_head) {
  const RecurrentCall *call = task;
  const Recurrence *r = call->recurrence;
  int width = r->head_width;
  _Alignas(LINE_BYTES) RunValues queries, keys;
  DeltaStep steps[RUN_TOKENS];
  for (const StateRun *each = r->runs; each->count; each++) {
    OpenRun run = open_run(call, *each, r->value_heads * width);
    convolve_inputs(r, &run, key_head * width, queries);
    convolve_inputs(r, &run, (r->key_heads + key_head) * width, keys);
    for (int t = 0; t < run.count; t++) {
      scale_to_length(queries[t], width, 1 / sqrtf(width));
      scale_to_length(keys[t], width, 1);
      steps[t] = (DeltaStep){queries[t], keys[t], 0, 0, inner_product(queries[t], keys[t], width)};
    }
    for (int head = key_head; head < r->value_heads; head += r->key_heads) {
      step_value_head(r, &run, head, steps);
    }
  }
}

// A job does every run for its own channels, so a run may start from the state that another wrote.
EXPORT void recur(Pool *pool, const Recurrence *r, const float *input, float *output) {
  RecurrentCall call = {r, input, output};
  int parts = (r->channels + MAX_DELTA_WIDTH - 1) / MAX_DELTA_WIDTH;
  if (r->key_heads)
    in_parallel(pool, r->key_heads, step_key_head, &call);
  else
    in_parallel(pool, parts, convolve_channels, &call);
}
