// Matrices times the rows of a batch, with the bias, activation, gate and residual folded in.

// The most tokens in a call. A tile's sums for all of them stay in the first-level cache.
#define MAX_TOKENS 64
// Less work than this is done sooner by one thread than shared out.
#define LEAST_SHARED_VALUES 8192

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
  // Room for the rounded input of MAX_TOKENS tokens.
  Block *blocks;
  // For bounded matrices: each column of the input is multiplied by its own.
  const float *input_factors;
} Product;

typedef struct {
  Product product;
  const float *input;
  float *output;
  int tokens, output_stride, quantize_jobs;
} ProductCall;

static void quantize_columns(const void *task, int index) {
  const ProductCall *call = task;
  int64_t columns = call->product.matrices->columns, blocks = columns / BLOCK_COLUMNS;
  int first = blocks * index / call->quantize_jobs,
      end = blocks * (index + 1) / call->quantize_jobs;
  for (int t = 0; t < call->tokens; t++) {
    for (int b = first; b < end; b++) {
      quantize_block(call->input + t * columns + b * BLOCK_COLUMNS,
                     &call->product.blocks[b * call->tokens + t]);
    }
  }
}

static void round_tokens(const void *task, int index) {
  const ProductCall *call = task;
  int64_t columns = call->product.matrices->columns;
  BoundedInputs *blocks = (BoundedInputs *)call->product.blocks;
  int end = call->tokens * (index + 1) / call->quantize_jobs;
  for (int t = call->tokens * index / call->quantize_jobs; t < end; t++) {
    for (int b = 0, first = 0; first < columns; b++, first += BOUNDED_COLUMNS) {
      round_inputs(call->input + t * columns + first, call->product.input_factors + first,
                   columns - first, &blocks[b * call->tokens + t]);
    }
  }
}

static void multiply_tile(const ProductCall *call, const Matrix *matrix, int index,
                          TileSums *sums) {
  const uint8_t *tile = matrix->tiles + index * matrix->tile_bytes;
  UNROLLED(v, TILE_VECTORS) {
    int row = index * TILE_ROWS + v * LANES;
    bool biased = matrix->bias && row < matrix->rows;
    Floats bias = biased ? load_up_to(matrix->bias + row, matrix->rows - row) : splat(0);
    for (int t = 0; t < call->tokens; t++) sums[t][v] = bias;
  }
  if (format_of(matrix->type).low_bits) {
    multiply_quantized(matrix->type, tile, matrix->columns, call->product.blocks, call->tokens,
                       sums);
  } else if (matrix->type == BOUNDED) {
    multiply_bounded(tile, matrix->columns, (BoundedInputs *)call->product.blocks, call->tokens,
                     sums);
  } else {
    FloatProduct product = {tile,        matrix->columns, tile + PREFETCH_BYTES,
                            call->input, matrix->columns, (float *)sums,
                            TILE_ROWS};
    multiply_floats(matrix->type, &product, call->tokens);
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

static void compute_tile(const void *task, int index) {
  const ProductCall *call = task;
  const Product *product = &call->product;
  const Matrix *matrix = product->matrices;
  float *output = call->output;
  for (; index >= tile_count(matrix->rows); matrix++) {
    index -= tile_count(matrix->rows);
    output += matrix->rows;
  }
  output += index * TILE_ROWS;
  // A prompt's output lines are many, and often in another core's cache, so they are fetched first.
  for (int64_t t = 0; call->tokens > 8 && t < call->tokens; t++) {
    UNROLLED(line, 2) __builtin_prefetch(output + t * call->output_stride + line * 16, 1);
  }
  TileSums sums[MAX_TOKENS], gates[MAX_TOKENS];
  if (product->gate) multiply_tile(call, product->gate, index, gates);
  multiply_tile(call, matrix, index, sums);

  int rows = MIN(TILE_ROWS, matrix->rows - index * TILE_ROWS);
  for (int t = 0; t < call->tokens; t++) {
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

EXPORT void multiply(Pool *pool, const Product *product, const float *input, float *output,
                     int tokens) {
  ProductCall call = {*product, input, output, tokens, 0, 0};
  int tiles = 0, columns = product->matrices->columns;
  bool quantized = product->gate && format_of(product->gate->type).low_bits;
  for (const Matrix *m = product->matrices; m < product->matrices + product->count; m++) {
    tiles += tile_count(m->rows);
    call.output_stride += m->rows;
    quantized |= format_of(m->type).low_bits > 0;
  }
  // If one matrix is bounded, all are.
  bool bounded = product->matrices->type == BOUNDED;
  if (quantized || bounded) {
    call.quantize_jobs = (int64_t)tokens * columns < LEAST_SHARED_VALUES ? 1 : pool->threads;
    in_parallel(pool, call.quantize_jobs, bounded ? round_tokens : quantize_columns, &call);
  }
  in_parallel(pool, tiles, compute_tile, &call);
}
