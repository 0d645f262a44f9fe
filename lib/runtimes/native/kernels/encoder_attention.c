// Attention in which every token sees its whole sequence. It needs no cache: each job copies the
// keys and values of one head into tiles, a span at a time.

#define MAX_ENCODER_HEAD_WIDTH 128
// The queries that share one such copy.
#define ENCODER_QUERIES 66

// Some tokens of a pass, and the sequence that they are part of.
typedef struct {
  Run queries, sequence;
} QueryRun;

typedef struct {
  int heads, head_width;
  // A row is a token's queries, keys and values.
  const float *qkv;
  float *output;
  const QueryRun *runs;
} EncoderAttentionCall;

static void attend_whole_sequence(const void *task, int index) {
  const EncoderAttentionCall *call = task;
  Run run = call->runs[index / call->heads].queries,
      sequence = call->runs[index / call->heads].sequence;
  int width = call->head_width, padded = tile_count(width) * TILE_ROWS, head = index % call->heads;
  int64_t all_heads = call->heads * width, stride = 3 * all_heads;
  float scale = 1 / sqrtf(width);
  const float *queries = call->qkv + run.first * stride + head * width;

  _Alignas(LINE_BYTES) float keys[MAX_ENCODER_HEAD_WIDTH][TILE_ROWS];
  _Alignas(LINE_BYTES) float values[SPAN_TOKENS][TILE_ROWS];
  _Alignas(LINE_BYTES) float sums[ENCODER_QUERIES * MAX_ENCODER_HEAD_WIDTH];
  _Alignas(LINE_BYTES) float scores[ENCODER_QUERIES * SPAN_TOKENS];
  Softmax softmax[ENCODER_QUERIES];
  for (int q = 0; q < run.count; q++) softmax[q] = (Softmax){-1e30f, 0};
  memset(sums, 0, run.count * padded * sizeof(float));

  for (int start = 0; start < sequence.count; start += SPAN_TOKENS) {
    int count = MIN(SPAN_TOKENS, sequence.count - start), places = tile_count(count) * TILE_ROWS;
    const float *span = call->qkv + (sequence.first + start) * stride + all_heads + head * width;
    memset(scores, 0, run.count * places * sizeof(float));
    for (int first = 0; first < count; first += TILE_ROWS) {
      if (count - first < TILE_ROWS) memset(keys, 0, width * sizeof keys[0]);
      for (int k = 0; k < MIN(TILE_ROWS, count - first); k++) {
        for (int i = 0; i < width; i++) keys[i][k] = span[(first + k) * stride + i] * scale;
      }
      const uint8_t *tile = (const uint8_t *)keys;
      FloatProduct product = {tile, width, tile, queries, stride, scores + first, places};
      multiply_floats(F32, &product, run.count);
    }
    for (int q = 0; q < run.count; q++) {
      int whole_vectors = (count + LANES - 1) / LANES * LANES;
      float shrink = weigh_span(&softmax[q], scores + q * places, 0, count, whole_vectors);
      for (int i = q * padded; start && i < (q + 1) * padded; i += LANES) {
        store(sums + i, load(sums + i) * shrink);
      }
    }
    for (int first = 0; first < width; first += TILE_ROWS) {
      for (int k = 0; k < count; k++) {
        UNROLLED(v, TILE_VECTORS) {
          int i = first + v * LANES;
          const float *value = span + k * stride + all_heads;
          store(values[k] + v * LANES, i < width ? load_up_to(value + i, width - i) : splat(0));
        }
      }
      const uint8_t *tile = (const uint8_t *)values;
      FloatProduct product = {tile, count, tile, scores, places, sums + first, padded};
      multiply_floats(F32, &product, run.count);
    }
  }

  for (int q = 0; q < run.count; q++) {
    float *to = call->output + (run.first + q) * all_heads + head * width;
    float share = 1 / softmax[q].total;
    for (int i = 0; i < width; i += LANES) {
      store_up_to(to + i, load(sums + q * padded + i) * share, width - i);
    }
  }
}

static void attend_sequences(Pool *pool, int heads, int head_width, const float *qkv, float *output,
                             const QueryRun *runs, int run_count) {
  EncoderAttentionCall call = {heads, head_width, qkv, output, runs};
  in_parallel(pool, run_count * heads, attend_whole_sequence, &call);
}
