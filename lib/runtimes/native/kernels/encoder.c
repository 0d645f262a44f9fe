// The layers of an encoder. They are called from here, and not from TypeScript, so that a thread
// can take some sequences through all of them without waiting for any other thread.

// A multiple of the tokens that the products take at a time.
#define PART_TOKENS (10 * SUMMED_TOKENS)

typedef struct {
  const Product *project, *merge, *up, *down;
  const Norm *attention_norm, *mlp_norm;
  int64_t heads, head_width;
} EncoderLayer;

typedef struct {
  const Norm *first_norm;
  const EncoderLayer *layers;
  int64_t layer_count;
  // A pool of one thread, which any number of threads may use at once.
  Pool *alone;
} Encoder;

// Some sequences, end to end, and the memory to work on them.
typedef struct {
  // A row for each token. The first holds its embedding, and is left with its last hidden state.
  float *states, *qkv, *mixed;
  // Room for PART_TOKENS tokens.
  float *mlp;
  void *blocks;
  const QueryRun *runs;
} Share;

static void apply(Pool *pool, const Product *product, const Share *share, const float *input,
                  float *output, int tokens) {
  Product own = *product;
  own.blocks = share->blocks;
  multiply(pool, &own, input, output, tokens);
}

// All but attention takes a run of tokens at a time, whose rows then stay in the CPU's cache.
static void encode_share(Pool *pool, const Encoder *encoder, const Share *share, int run_count) {
  Run last = share->runs[run_count - 1].queries;
  int64_t width = encoder->first_norm->width, total = last.first + last.count;
  int parts = (total + PART_TOKENS - 1) / PART_TOKENS;
  int step = (total + parts * SUMMED_TOKENS - 1) / (parts * SUMMED_TOKENS) * SUMMED_TOKENS;
  normalize(pool, encoder->first_norm, share->states, share->states, total);
  for (int l = 0; l < encoder->layer_count; l++) {
    const EncoderLayer *layer = encoder->layers + l;
    int64_t heads_width = layer->heads * layer->head_width;
    for (int t = 0; t < total; t += step) {
      apply(pool, layer->project, share, share->states + t * width,
            share->qkv + t * 3 * heads_width, MIN(step, total - t));
    }
    attend_sequences(pool, layer->heads, layer->head_width, share->qkv, share->mixed, share->runs,
                     run_count);
    for (int t = 0; t < total; t += step) {
      float *x = share->states + t * width;
      int tokens = MIN(step, total - t);
      apply(pool, layer->merge, share, share->mixed + t * heads_width, x, tokens);
      normalize(pool, layer->attention_norm, x, x, tokens);
      apply(pool, layer->up, share, x, share->mlp, tokens);
      apply(pool, layer->down, share, share->mlp, x, tokens);
      normalize(pool, layer->mlp_norm, x, x, tokens);
    }
  }
}

typedef struct {
  const Encoder *encoder;
  const Share *shares;
  const int32_t *run_counts;
} EncoderCall;

static void encode_alone(const void *task, int index) {
  const EncoderCall *call = task;
  encode_share(call->encoder->alone, call->encoder, call->shares + index, call->run_counts[index]);
}

// Several shares get a thread each. A single one has all threads for each of its operations.
EXPORT void encode(Pool *pool, const Encoder *encoder, const Share *shares,
                   const int32_t *run_counts, int count) {
  if (count == 1) return encode_share(pool, encoder, shares, run_counts[0]);
  in_parallel(pool, count, encode_alone, &(EncoderCall){encoder, shares, run_counts});
}
