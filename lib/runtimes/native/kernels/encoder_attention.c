// Attention in which every token sees its whole sequence. A vector's lane is a query, so keys and
// values are read where they lie, and no sum or maximum crosses lanes.

#define MAX_ENCODER_HEAD_WIDTH 128
#define QUERY_VECTORS 2
#define QUERY_LANES (QUERY_VECTORS * LANES)
// Softmax goes so many keys at a time, whose values stay in the first-level cache.
#define SPAN_KEYS 48

// A number for each of some queries.
typedef Floats ByQuery[QUERY_VECTORS];

// A matrix of `rows` by `columns` floats, with any strides.
typedef struct {
  const float *start;
  int64_t rows, row_stride, columns, column_stride;
} Strided;

INLINE void add_held_rows(Strided m, int first, int rows, const ByQuery *in, ByQuery *sums) {
  ByQuery held[6];
  UNROLLED(r, rows)
    UNROLLED(v, QUERY_VECTORS) held[r][v] = sums[first + r][v];
  const float *from = m.start + first * m.row_stride;
  for (int column = 0; column < m.columns; column++) {
    UNROLLED(r, rows) {
      Floats factor = splat(from[r * m.row_stride + column * m.column_stride]);
      UNROLLED(v, QUERY_VECTORS) held[r][v] = multiply_add(in[column][v], factor, held[r][v]);
    }
  }
  UNROLLED(r, rows)
    UNROLLED(v, QUERY_VECTORS) sums[first + r][v] = held[r][v];
}

// Adds the matrix times `in` to `sums`, for each query.
INLINE void add_product(Strided m, const ByQuery *in, ByQuery *sums) {
  int row = 0;
  for (; row + 6 <= m.rows && row + 8 != m.rows; row += 6) add_held_rows(m, row, 6, in, sums);
  for (; row + 4 <= m.rows; row += 4) add_held_rows(m, row, 4, in, sums);
  for (; row < m.rows; row++) add_held_rows(m, row, 1, in, sums);
}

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

// At most QUERY_LANES queries, of one head.
static void attend_lanes(const EncoderAttentionCall *call, Run run, Run sequence, int head) {
  int width = call->head_width;
  int64_t all_heads = call->heads * width, stride = 3 * all_heads;
  const float *qkv = call->qkv + head * width;
  ByQuery queries[MAX_ENCODER_HEAD_WIDTH], sums[MAX_ENCODER_HEAD_WIDTH], scores[SPAN_KEYS];
  ByQuery largest, totals;
  memset(queries, 0, width * sizeof(ByQuery));
  memset(sums, 0, width * sizeof(ByQuery));
  for (int q = 0; q < run.count; q++) {
    const float *query = qkv + (run.first + q) * stride;
    for (int i = 0; i < width; i++) ((float *)queries[i])[q] = query[i];
  }
  UNROLLED(v, QUERY_VECTORS) largest[v] = splat(-1e30f), totals[v] = splat(0);
  Floats scale = splat(1 / sqrtf(width));

  for (int start = 0; start < sequence.count; start += SPAN_KEYS) {
    int count = MIN(SPAN_KEYS, sequence.count - start);
    const float *keys = qkv + (sequence.first + start) * stride + all_heads;
    memset(scores, 0, count * sizeof(ByQuery));
    add_product((Strided){keys, count, stride, width, 1}, queries, scores);
    UNROLLED(v, QUERY_VECTORS) {
      Floats most = largest[v];
      for (int k = 0; k < count; k++) most = larger(scores[k][v], most);
      Floats shrink = exponential((largest[v] - most) * scale), total = totals[v] * shrink;
      for (int k = 0; k < count; k++) {
        total += scores[k][v] = exponential((scores[k][v] - most) * scale);
      }
      for (int i = 0; start && i < width; i++) sums[i][v] *= shrink;
      largest[v] = most, totals[v] = total;
    }
    add_product((Strided){keys + all_heads, width, 1, count, stride}, scores, sums);
  }

  UNROLLED(v, QUERY_VECTORS) {
    Floats share = 1 / totals[v];
    for (int i = 0; i < width; i++) sums[i][v] *= share;
  }
  for (int q = 0; q < run.count; q++) {
    float *to = call->output + (run.first + q) * all_heads + head * width;
    for (int i = 0; i < width; i++) to[i] = ((float *)sums[i])[q];
  }
}

static void attend_whole_sequence(const void *task, int index) {
  const EncoderAttentionCall *call = task;
  QueryRun run = call->runs[index / call->heads];
  for (int q = 0; q < run.queries.count; q += QUERY_LANES) {
    Run some = {run.queries.first + q, MIN(QUERY_LANES, run.queries.count - q)};
    attend_lanes(call, some, run.sequence, index % call->heads);
  }
}

static void attend_sequences(Pool *pool, int heads, int head_width, const float *qkv, float *output,
                             const QueryRun *runs, int run_count) {
  EncoderAttentionCall call = {heads, head_width, qkv, output, runs};
  in_parallel(pool, run_count * heads, attend_whole_sequence, &call);
}
