// Matrices times the rows of a batch, with the bias, activation, gate and residual folded in.

// All runs of tokens go by this many tiles before the next, so that both stay in the CPU's caches.
#define PANEL_TILES 8
// With fewer tokens than this to a job, unpacking the weights would take much of its time.
#define LEAST_RUN_TOKENS 16
// Less work than this is done sooner by one thread than shared out.
#define LEAST_SHARED_VALUES 8192

// The tokens that go by a tile at a time. It changes no result, and the best depends on the CPU.
static int run_tokens = 64;

EXPORT void set_run_tokens(int tokens) { run_tokens = MAX(1, MIN(tokens, MAX_RUN_TOKENS)); }

enum { NO_ACTIVATION, SILU, GELU, GELU_ERF };

typedef struct {
  // They read the same input, and their outputs lie side by side in a row.
  const Matrix *matrices;
  int64_t count;
  // If not null, the activation is taken of this one's output, and multiplies the others'.
  const Matrix *gate;
  int64_t activation;
  // Whether to add to what the output holds.
  bool adds;
  // Room for the rounded input of all tokens.
  void *blocks;
  // For bounded matrices: each column of the input is multiplied by its own.
  const float *input_factors;
} Product;

typedef struct {
  Product product;
  const float *input;
  float *output;
  int tokens, output_stride, quantize_jobs, tiles, runs, run_tokens;
  // Whether each group of inputs has a single scale.
  bool one_scale;
} ProductCall;

static void round_groups(const void *task, int index) {
  const ProductCall *call = task;
  InputGroup *groups = call->product.blocks;
  int64_t columns = call->product.matrices->columns;
  int64_t per_token = (columns + GROUP_COLUMNS - 1) / GROUP_COLUMNS, all = per_token * call->tokens;
  int end = all * (index + 1) / call->quantize_jobs;
  for (int i = all * index / call->quantize_jobs; i < end; i++) {
    int t = i / per_token, g = i % per_token, first = g * GROUP_COLUMNS;
    round_group(call->input + t * columns + first,
                MIN(GROUP_COLUMNS, columns - first) / BLOCK_COLUMNS, call->one_scale,
                &groups[g * call->tokens + t]);
  }
}

static void round_tokens(const void *task, int index) {
  const ProductCall *call = task;
  int64_t columns = call->product.matrices->columns;
  BoundedInputs *blocks = call->product.blocks;
  int end = call->tokens * (index + 1) / call->quantize_jobs;
  for (int t = call->tokens * index / call->quantize_jobs; t < end; t++) {
    for (int b = 0, first = 0; first < columns; b++, first += BOUNDED_COLUMNS) {
      round_inputs(call->input + t * columns + first, call->product.input_factors + first,
                   columns - first, &blocks[b * call->tokens + t]);
    }
  }
}

// Tile `index` times the `tokens` tokens from `first` on.
static void multiply_tile(const ProductCall *call, const Matrix *matrix, int index, int first,
                          int tokens, TileSums *sums) {
  const uint8_t *tile = matrix->tiles + index * matrix->tile_bytes;
  UNROLLED(v, TILE_VECTORS) {
    int row = index * TILE_ROWS + v * LANES;
    bool biased = matrix->bias && row < matrix->rows;
    Floats bias = biased ? load_up_to(matrix->bias + row, matrix->rows - row) : splat(0);
    for (int t = 0; t < tokens; t++) sums[t][v] = bias;
  }
  int64_t columns = matrix->columns;
  if (IS_SAMPLE || format_of(matrix->type).low_bits) {
    const InputGroup *inputs = call->product.blocks;
    multiply_quantized(matrix->type, tile, columns, inputs + first, call->tokens, tokens, sums);
  } else if (matrix->type == BOUNDED) {
    const BoundedInputs *inputs = call->product.blocks;
    multiply_bounded(tile, columns, inputs + first, call->tokens, tokens, sums);
  } else {
    const float *inputs = call->input + first * columns;
    FloatProduct product = {tile,          columns,  tile + PREFETCH_BYTES, inputs, columns,
                            (float *)sums, TILE_ROWS};
    multiply_floats(matrix->type, &product, tokens);
  }
}

// By formula 7.1.28 of Abramowitz and Stegun, with x / sqrt(2) put in: erfc is 1 / series^16.
INLINE Floats gelu_erf(Floats x) {
  static const float terms[] = {4.88906e-5f,    3.80036e-5f,   3.2776263e-3f,
                                2.11410061e-2f, 4.9867347e-2f, 1};
  Floats size = (Floats)((Words)x & 0x7fffffff), series = splat(5.383e-6f);
  UNROLLED(i, 6) series = multiply_add(series, size, splat(terms[i]));
  UNROLLED(i, 4) series *= series;
  return multiply_add(size / series, splat(-0.5f), larger(splat(0), x));
}

INLINE Floats activate(int activation, Floats x) {
  if (activation == GELU_ERF) return gelu_erf(x);
  // Both are x times a sigmoid: GELU's tanh form is that of 2 sqrt(2 / pi) (x + 0.044715 x^3).
  Floats inner = activation == GELU ? x * (1.59576912f + 0.0713548163f * x * x) : x;
  return x / (1 + exponential(-inner));
}

// A job is one tile times one run of tokens. Their order is by panel, then by run, then by tile.
static void compute_tile(const void *task, int job) {
  const ProductCall *call = task;
  int index = job, first = 0;
  if (call->runs > 1) {
    int panel = job / (PANEL_TILES * call->runs) * PANEL_TILES, rest = job - panel * call->runs;
    int panel_tiles = MIN(PANEL_TILES, call->tiles - panel);
    index = panel + rest % panel_tiles, first = rest / panel_tiles * call->run_tokens;
  }
  int tokens = MIN(call->run_tokens, call->tokens - first);
  const Product *product = &call->product;
  const Matrix *matrix = product->matrices;
  float *output = call->output + (int64_t)first * call->output_stride;
  for (; index >= tile_count(matrix->rows); matrix++) {
    index -= tile_count(matrix->rows);
    output += matrix->rows;
  }
  output += index * TILE_ROWS;
  // A prompt's output lines are many, and often in another core's cache, so they are fetched first.
  for (int64_t t = 0; tokens > 8 && t < tokens; t++) {
    UNROLLED(line, 2) __builtin_prefetch(output + t * call->output_stride + line * 16, 1);
  }
  TileSums sums[MAX_RUN_TOKENS], gates[MAX_RUN_TOKENS];
  if (product->gate) multiply_tile(call, product->gate, index, first, tokens, gates);
  multiply_tile(call, matrix, index, first, tokens, sums);

  int rows = MIN(TILE_ROWS, matrix->rows - index * TILE_ROWS);
  for (int t = 0; t < tokens; t++) {
    for (int v = 0, row = 0; row < rows; v++, row += LANES) {
      float *to = output + (int64_t)t * call->output_stride + row;
      Floats value = sums[t][v];
      if (product->gate)
        value *= activate(product->activation, gates[t][v]);
      else if (product->activation)
        value = activate(product->activation, value);
      if (product->adds) value += load_up_to(to, rows - row);
      store_up_to(to, value, rows - row);
    }
  }
}

// Cuts the tokens into even runs, and into more of them where threads would lack jobs.
static void plan_runs(ProductCall *call, int threads) {
  int tokens = call->tokens, wanted = (4 * threads + call->tiles - 1) / call->tiles;
  int runs = MAX((tokens + run_tokens - 1) / run_tokens, MIN(wanted, tokens / LEAST_RUN_TOKENS));
  call->run_tokens = (tokens + runs * DOT_TOKENS - 1) / (runs * DOT_TOKENS) * DOT_TOKENS;
  call->runs = (tokens + call->run_tokens - 1) / call->run_tokens;
}

EXPORT void multiply(Pool *pool, const Product *product, const float *input, float *output,
                     int tokens) {
  ProductCall call = {.product = *product, .input = input, .output = output, .tokens = tokens};
  Format gate = format_of(product->gate ? product->gate->type : F32);
  bool quantized = gate.low_bits;
  call.one_scale = gate.sub.count;
  for (const Matrix *m = product->matrices; m < product->matrices + product->count; m++) {
    call.tiles += tile_count(m->rows);
    call.output_stride += m->rows;
    quantized |= format_of(m->type).low_bits > 0;
    call.one_scale |= format_of(m->type).sub.count > 0;
  }
  // If one matrix is bounded, all are.
  bool bounded = product->matrices->type == BOUNDED;
  if (quantized || bounded) {
    bool is_small = tokens * product->matrices->columns < LEAST_SHARED_VALUES;
    call.quantize_jobs = is_small ? 1 : pool->threads;
    in_parallel(pool, call.quantize_jobs, bounded ? round_tokens : round_groups, &call);
  }
  plan_runs(&call, pool->threads);
  in_parallel(pool, call.tiles * call.runs, compute_tile, &call);
}
