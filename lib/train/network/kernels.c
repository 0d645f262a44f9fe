// Runs a tape: a list of operations, each of which is cut into jobs for a pool of threads. How it
// is cut never depends on the threads, and no two jobs write one value, so neither do the results.
// kernels.ts has the same structs.
#include <stdlib.h>

// Long enough to span the wait for another thread's last job.
#define SPIN_NS 60000
#include "../../math/system.h"

#include "../../math/layers.h"
#include "../../math/pool.c"

// Every job is offered scratch memory.
#pragma GCC diagnostic ignored "-Wunused-parameter"

// The size of a job: values, rows of activations, columns, and rows of a matrix's gradient.
enum { VALUE_RUN = 8192, ROW_RUN = 16, COLUMN_RUN = 64, GRADIENT_ROWS = 32 };

#define EACH(i, job, run, count)                                                                   \
  for (int64_t i = job * run; i < (job + 1) * run && i < (count); i++)

EXPORT int panel_lines(void) { return PANEL; }
EXPORT int packed_line_bytes(int depth) { return 4 * line_words(depth, CAN_ROUND); }

typedef struct {
  int jobs;
  // Of scratch memory, for each job.
  size_t floats;
} Plan;

INLINE size_t panel_words(int depth) { return PANEL * line_words(depth, CAN_ROUND); }

// A step of AdamW. Gradients, their means and their mean squares lie in planes after the weights.
typedef struct {
  int64_t plane;
  float gradient_factor, beta1, beta2, rate, epsilon, kept;
} Update;

// Rows are padded to whole vectors.
static void update_run(Update u, float *weights, size_t count) {
  for (float *at = weights; at < weights + count; at += LANES) {
    Floats *weight = (Floats *)at, *mean = (Floats *)(at + 2 * u.plane);
    Floats *square = (Floats *)(at + 3 * u.plane);
    Floats gradient = *(Floats *)(at + u.plane) * u.gradient_factor;
    Floats m = fused(gradient - *mean, splat(1 - u.beta1), *mean);
    Floats v = fused(fused(gradient, gradient, -*square), splat(1 - u.beta2), *square);
    *weight = fused(m / (root(v) + u.epsilon), splat(-u.rate), *weight * u.kept);
    *mean = m, *square = v;
  }
}

static float sum_of_squares(const float *x, size_t count) {
  Floats sums[2] = {0};
  for (const float *end = x + count; x < end; x += LANES) {
    Floats sum = fused(*(const Floats *)x, *(const Floats *)x, sums[0]);
    sums[0] = sums[1], sums[1] = sum;
  }
  return total(sums[0] + sums[1]);
}

typedef struct {
  Operand x;
  float *out;
} Pack;

// Rows become a left operand, and columns a right one.
static Plan plan_pack(const Pack *op) {
  return (Plan){parts(lines_of(&op->x), PANEL), PACKING_FLOATS(depth_of(&op->x))};
}
static void run_pack(const Pack *op, int job, float *scratch) {
  float *out = op->out + job * panel_words(depth_of(&op->x));
  pack(&op->x, job * PANEL, CAN_ROUND, op->x.across, out, scratch);
}

// Packed rows times weights. A job packs its own panel of those, so they need no second copy. It
// first takes the step that they still owe, whose memory the job before has fetched.
typedef struct {
  Operand weights;
  const float *left, *bias;
  float *out;
  int64_t count, adds;
  Update update;
} Multiply;

static Plan plan_multiply(const Multiply *op) {
  int depth = depth_of(&op->weights);
  return (Plan){parts(lines_of(&op->weights), PANEL), panel_words(depth) + PACKING_FLOATS(depth)};
}
static void run_multiply(const Multiply *op, int job, float *panel) {
  const Operand *weights = &op->weights;
  int first = job * PANEL, columns = lines_of(weights), depth = depth_of(weights);
  Ahead ahead = ahead_of(weights, first + PANEL);
  if (op->update.plane) {
    float *rows = (float *)weights->at + first * weights->stride;
    update_run(op->update, rows, least(PANEL, columns - first) * weights->stride);
    ahead.planes *= 4, ahead.plane_bytes = 4 * op->update.plane;
  }
  pack(weights, first, CAN_ROUND, 1, panel, panel + panel_words(depth));
  const float *bias = op->bias ? op->bias + first : 0;
  Target to = {op->out + first, columns, op->count, columns - first, op->adds, 1, bias};
  multiply_panel(op->left, panel, line_words(depth, CAN_ROUND), CAN_ROUND, to, ahead);
}

// The gradient of a matrix, from that of its outputs and its packed inputs.
typedef struct {
  Operand gradient;
  const float *panels;
  // `squares` gets each job's sum of squares.
  float *out, *squares;
  int64_t inputs, out_stride, adds;
} Outer;

static Plan plan_outer(const Outer *op) {
  int depth = op->gradient.rows;
  size_t floats = GRADIENT_ROWS * line_words(depth, CAN_ROUND) + PACKING_FLOATS(depth);
  return (Plan){parts(op->gradient.columns, GRADIENT_ROWS), floats};
}
static void run_outer(const Outer *op, int job, float *left) {
  int top = job * GRADIENT_ROWS, rows = least(GRADIENT_ROWS, op->gradient.columns - top);
  size_t words = line_words(op->gradient.rows, CAN_ROUND);
  for (int i = 0; i < rows; i += PANEL)
    pack(&op->gradient, top + i, CAN_ROUND, 0, left + i * words, left + GRADIENT_ROWS * words);
  float *out = op->out + top * op->out_stride;
  for (int first = 0; first < op->inputs; first += PANEL) {
    const float *panel = op->panels + first * words;
    Target to = {out + first, op->out_stride, rows, op->inputs - first, op->adds, 1};
    multiply_panel(left, panel, words, CAN_ROUND, to, panel_after(panel, words));
  }
  if (op->squares) op->squares[job] = sum_of_squares(out, rows * op->out_stride);
}

// A step on some rows, or with no `indices` on all. Listed rows' gradients are left as zeros.
typedef struct {
  float *weights;
  const int32_t *indices;
  int64_t count, stride;
  Update update;
} Step;

static Plan plan_step(const Step *op) { return (Plan){parts(op->count, ROW_RUN)}; }
static void run_step(const Step *op, int job, float *scratch) {
  EACH(i, job, ROW_RUN, op->count) {
    float *row = op->weights + (op->indices ? op->indices[i] : i) * op->stride;
    update_run(op->update, row, op->stride);
    if (op->indices) memset(row + op->update.plane, 0, 4 * op->stride);
  }
}

// Each job's sum of squares, of some rows or of all.
typedef struct {
  const float *x;
  const int32_t *indices;
  float *out;
  int64_t count, stride;
} Squares;

static Plan plan_squares(const Squares *op) { return (Plan){parts(op->count, GRADIENT_ROWS)}; }
static void run_squares(const Squares *op, int job, float *scratch) {
  float sum = 0;
  EACH(i, job, GRADIENT_ROWS, op->count) {
    sum += sum_of_squares(op->x + (op->indices ? op->indices[i] : i) * op->stride, op->stride);
  }
  op->out[job] = sum;
}

typedef struct {
  Operand x;
  Block *out;
} Quantize;

static Plan plan_quantize(const Quantize *op) { return (Plan){parts(op->x.rows, ROW_RUN)}; }
static void run_quantize(const Quantize *op, int job, float *scratch) {
  EACH(row, job, ROW_RUN, op->x.rows) {
    Block *block = op->out + row * parts(op->x.columns, BLOCK_VALUES);
    for (int left = 0; left < op->x.columns; left += BLOCK_VALUES, block++) {
      Floats peak = splat(1e-30f);
      for (int i = 0; i < BLOCK_VALUES; i += LANES)
        peak = greater(peak, magnitude(values_at(&op->x, row, left + i)));
      block->unit = largest(peak) / 127;
      for (int i = 0; i < BLOCK_VALUES; i += LANES) {
        Floats whole = nearest(values_at(&op->x, row, left + i) / block->unit);
        for (int lane = 0; lane < LANES; lane++) block->values[i + lane] = whole[lane];
      }
    }
  }
}

// out[i] = factor · x[indices[i]], or with `adds` +=.
typedef struct {
  Operand x;
  const int32_t *indices;
  float *out;
  int64_t count, adds;
  float factor;
} Gather;

static Plan plan_gather(const Gather *op) { return (Plan){parts(op->count, ROW_RUN)}; }
static void run_gather(const Gather *op, int job, float *scratch) {
  EACH(row, job, ROW_RUN, op->count) {
    float *out = op->out + row * op->x.columns;
    for (int i = 0, left = op->x.columns; left > 0; i += LANES, left -= LANES) {
      Floats x = values_at(&op->x, op->indices[row], i) * op->factor;
      store_or_add(out + i, left, op->adds, x);
    }
  }
}

// out[indices[i]] += factor · x[i], once the first `cleared` rows of `out` are zeros.
typedef struct {
  Operand x;
  const int32_t *indices;
  float *out;
  int64_t out_stride, cleared;
  float factor;
} Scatter;

static Plan plan_scatter(const Scatter *op) { return (Plan){parts(op->x.columns, COLUMN_RUN)}; }
static void run_scatter(const Scatter *op, int job, float *scratch) {
  int first = job * COLUMN_RUN, count = least(COLUMN_RUN, op->x.columns - first);
  for (int64_t row = 0; row < op->cleared; row++)
    memset(op->out + row * op->out_stride + first, 0, 4 * count);
  for (int64_t row = 0; row < op->x.rows; row++) {
    float *out = op->out + op->indices[row] * op->out_stride + first;
    for (int i = 0, left = count; left > 0; i += LANES, left -= LANES)
      store_or_add(out + i, left, 1, values_at(&op->x, row, first + i) * op->factor);
  }
}

// out = dropout(x · times), or with `adds` +=. `times` may be absent.
typedef struct {
  const float *x, *times;
  float *out;
  int64_t count, adds;
  Dropout dropout;
} Combine;

static Plan plan_combine(const Combine *op) { return (Plan){parts(op->count, VALUE_RUN)}; }
static void run_combine(const Combine *task, int job, float *scratch) {
  const Combine op = *task;
  int i = job * VALUE_RUN;
  for (int left = least(VALUE_RUN, op.count - i); left > 0; i += LANES, left -= LANES) {
    Floats x = load(op.x + i, left, 0);
    if (op.times) x *= load(op.times + i, left, 0);
    if (op.dropout.share) x *= kept_at(op.dropout, i);
    store_or_add(op.out + i, left, op.adds, x);
  }
}

// The sum over the rows of x · times. With `starts`, a row of sums for each of `count` runs of
// rows.
typedef struct {
  const float *x, *times;
  const int32_t *starts;
  float *out;
  int64_t count, columns, adds;
} Sums;

static Plan plan_sums(const Sums *op) {
  return (Plan){(op->starts ? op->count : 1) * parts(op->columns, COLUMN_RUN)};
}
static void run_sums(const Sums *task, int job, float *scratch) {
  const Sums op = *task;
  int runs = parts(op.columns, COLUMN_RUN), first = job % runs * COLUMN_RUN, part = job / runs;
  int count = least(COLUMN_RUN, op.columns - first),
      end = op.starts ? op.starts[part + 1] : op.count;
  Floats sums[COLUMN_RUN / LANES] = {0};
  for (int64_t row = op.starts ? op.starts[part] : 0; row < end; row++) {
    size_t at = row * op.columns + first;
    UNROLLED
      for (int i = 0; i < COLUMN_RUN; i += LANES) {
        if (i % 16 == 0) __builtin_prefetch((op.times ? op.times : op.x) + at + i + 8 * op.columns);
        Floats x = load(op.x + at + i, count - i, 0);
        if (op.times) x *= load(op.times + at + i, count - i, 0);
        sums[i / LANES] += x;
      }
  }
  float *out = op.out + part * op.columns + first;
  for (int i = 0; i < count; i += LANES) store_or_add(out + i, count - i, op.adds, sums[i / LANES]);
}

// `count` runs of the norm's width. Going `back`, x is a gradient, and units and inverses are read.
typedef struct {
  Norm norm;
  const float *x;
  float *units, *inverses, *out;
  int64_t count, back, adds;
} Normalize;

static Plan plan_normalize(const Normalize *op) { return (Plan){parts(op->count, ROW_RUN)}; }
static void run_normalize(const Normalize *op, int job, float *scratch) {
  EACH(row, job, ROW_RUN, op->count) {
    size_t at = row * op->norm.width;
    float *units = op->units + at, *out = op->out + at;
    if (op->back)
      normalize_row_back(&op->norm, units, op->inverses[row], op->x + at, op->adds, out);
    else
      op->inverses[row] = normalize_row(&op->norm, op->x + at, units, out);
  }
}

static Plan plan_activate(const Activation *op) { return (Plan){parts(op->count, VALUE_RUN)}; }
static void run_activate(const Activation *op, int job, float *scratch) {
  activate_run(op, job * VALUE_RUN, least(VALUE_RUN, op->count - job * VALUE_RUN));
}

typedef struct {
  float *x;
  const int32_t *positions;
  const float *cosines, *sines;
  int64_t count, heads, width, pairs;
  float sign;
} Rotate;

static Plan plan_rotate(const Rotate *op) { return (Plan){parts(op->count, ROW_RUN)}; }
static void run_rotate(const Rotate *op, int job, float *scratch) {
  EACH(row, job, ROW_RUN, op->count) {
    size_t at = op->positions[row] * op->pairs;
    rotate_heads(op->x + row * op->heads * op->width, op->heads, op->width, op->pairs,
                 op->cosines + at, op->sines + at, op->sign);
  }
}

// Sequences may share their first rows. Each gives those its own gradients of keys and values.
typedef struct {
  Attention attention;
  // Where each sequence starts among `rows`, and among the rows that it is the first to have.
  const int32_t *rows, *starts, *own_starts;
  float *k_out, *v_out;
  int64_t count, longest;
} Attend;

static Plan plan_attend(const Attend *op) {
  const Attention *a = &op->attention;
  return (Plan){op->count * a->kv_heads, attention_floats(op->longest, a->width)};
}
static void run_attend(const Attend *op, int job, float *scratch) {
  const Attention *a = &op->attention;
  int i = job / a->kv_heads, kv_head = job % a->kv_heads, group = a->heads / a->kv_heads;
  int start = op->starts[i], tokens = op->starts[i + 1] - start, stride = a->kv_heads * a->width;
  int shared = tokens - (op->own_starts[i + 1] - op->own_starts[i]);
  size_t at = (size_t)start * stride + kv_head * a->width;
  Heads part = {op->rows + start, tokens, shared, kv_head * group, group};
  if (a->gradient) part.k_out = op->k_out + at, part.v_out = op->v_out + at;
  part.out_stride = stride;
  attend_heads(a, part, scratch);
}

// Each row has `choices` targets, whose probabilities add up to 1. Leaves the gradient of the
// weighted loss in place of the logits.
typedef struct {
  float *logits;
  const int32_t *targets;
  const float *probabilities, *weights;
  float *losses;
  int32_t *best;
  int64_t count, columns, choices;
} CrossEntropy;

static Plan plan_cross_entropy(const CrossEntropy *op) { return (Plan){op->count}; }
static void run_cross_entropy(const CrossEntropy *op, int job, float *scratch) {
  int columns = op->columns, best = 0;
  float *row = op->logits + (size_t)job * columns, expected = 0, weight = op->weights[job];
  const int32_t *targets = op->targets + job * op->choices;
  const float *probabilities = op->probabilities + job * op->choices;
  for (int i = 0; i < op->choices; i++) expected += probabilities[i] * row[targets[i]];
  float peak = row[0];
  for (int i = 1; i < columns; i++)
    if (__builtin_expect(row[i] > peak, 0)) peak = row[best = i];
  op->losses[job] = softmax_row(row, columns) - expected;
  op->best[job] = best;
  for (int i = 0; i < op->choices; i++) row[targets[i]] -= probabilities[i];
  for (int i = 0; i < columns; i += LANES)
    store(row + i, columns - i, load(row + i, columns - i, 0) * weight);
}

// clang-format off
#define OPERATIONS(X) \
  X(pack) X(multiply) X(outer) X(step) X(squares) X(quantize) X(gather) X(scatter) X(combine) \
  X(sums) X(normalize) X(activate) X(rotate) X(attend) X(cross_entropy)
// clang-format on

typedef struct {
  int64_t kind, fields[23];
} Operation;

// Scratch memory for one job at a time. There are as many as threads, so one is always free.
typedef struct {
  _Alignas(2 * CACHE_LINE) atomic_bool taken;
  float *memory;
  size_t floats;
} Scratch;

typedef struct {
  // Each call may come from another thread.
  Mutex calling;
  Pool *pool;
  const Operation *operation;
  Scratch scratches[MAX_THREADS];
} Runner;

static void run_job(const void *task, int job) {
  Runner *runner = (Runner *)task;
  // The one that this thread had last is in its cache.
  static _Thread_local int own;
  int threads = runner->pool->threads;
  for (own %= threads; atomic_exchange(&runner->scratches[own].taken, true);)
    own = (own + 1) % threads;
#ifdef X86
  // Values that underflow become zeros, since they would be very slow.
  unsigned modes = _mm_getcsr();
  _mm_setcsr(modes | 0x8040);
#endif
  const void *fields = runner->operation->fields;
  int kind = runner->operation->kind;
#define RUN(name)                                                                                  \
  if (!kind--) run_##name(fields, job, runner->scratches[own].memory);
  OPERATIONS(RUN)
#ifdef X86
  _mm_setcsr(modes);
#endif
  atomic_store_explicit(&runner->scratches[own].taken, false, memory_order_release);
}

static bool run_operations(Runner *runner, const Operation *operations, int count) {
  for (const Operation *op = operations; op < operations + count; op++) {
    Plan plan;
    int kind = op->kind;
#define PLAN(name)                                                                                 \
  if (!kind--) plan = plan_##name((const void *)op->fields);
    OPERATIONS(PLAN)
    for (Scratch *s = runner->scratches; s < runner->scratches + runner->pool->threads; s++) {
      if (s->floats >= plan.floats) continue;
      if (s->memory) release_memory(s->memory, 4 * s->floats);
      s->floats = 2 * plan.floats > 1 << 20 ? 2 * plan.floats : 1 << 20;
      if (!(s->memory = reserve_memory(4 * s->floats))) return s->floats = 0, false;
    }
    runner->operation = op;
    in_parallel(runner->pool, plan.jobs, run_job, runner);
  }
  return true;
}

// Gives false if out of memory.
EXPORT bool run_tape(Runner *runner, const Operation *operations, int count) {
  lock(&runner->calling);
  bool done = run_operations(runner, operations, count);
  unlock(&runner->calling);
  return done;
}

// Gives null where the system refuses that many threads.
EXPORT Runner *start_runner(int threads) {
  Runner *runner = reserve_memory(sizeof(Runner));
  if (!runner) return 0;
  runner->calling = (Mutex)MUTEX_INITIALIZER;
  lock(&runner->calling);
  runner->pool = start_pool(least(threads, MAX_THREADS));
  unlock(&runner->calling);
  if (runner->pool) return runner;
  return release_memory(runner, sizeof(Runner)), (Runner *)0;
}

EXPORT void stop_runner(Runner *runner) {
  lock(&runner->calling);
  for (Scratch *s = runner->scratches; s < runner->scratches + runner->pool->threads; s++)
    if (s->memory) release_memory(s->memory, 4 * s->floats);
  stop_pool(runner->pool);
  unlock(&runner->calling);
  release_memory(runner, sizeof(Runner));
}
