// Causal attention over a paged cache. A page holds 32 positions of a sequence. For each layer and
// key-value head it has tiles of floats, as layout.h describes them:
//
//   keys    [dimension][position]
//   values  [tile][position][dimension]
//   scales  f32 [position] for the keys and again for the values, in an 8-bit cache only

#define PAGE_TOKENS TILE_ROWS
#define MAX_HEAD_WIDTH 256
// The queries that share one reading of a head's cache.
#define MAX_QUERIES 24
// Softmax goes a span at a time. Spans start at fixed positions, so that any batch rounds alike.
#define SPAN_PAGES 4
#define SPAN_TOKENS (SPAN_PAGES * PAGE_TOKENS)
#define LARGEST_F16 65504.0f

typedef struct {
  int64_t heads, kv_heads, head_width;
  // A token attends to this many tokens at most, itself included.
  int64_t window_tokens;
  float score_scale;
  // Null, or applied to each head before it is rotated.
  const Norm *query_norm, *key_norm;
  // Dimension i turns with dimension i + `rotated_pairs`. The tables are `[token][pair]`.
  int64_t rotated_pairs;
  const float *cosines, *sines;
  // This layer's part of the first page.
  uint8_t *cache;
  int64_t cache_type, page_bytes;
  // For each token: its position, and where its sequence's page numbers start in `pages`.
  const int32_t *positions, *page_starts, *pages;
} Attention;

// Neighbouring tokens of one sequence.
typedef struct {
  int first, count;
} Run;

typedef struct {
  const Attention *attention;
  // A row of `qkv` is a token's queries, keys and values.
  float *qkv, *output;
  int tokens, heads_per_job, run_count;
  Run runs[MAX_TOKENS];
} AttentionCall;

typedef struct {
  uint8_t *keys, *values;
  float *key_scales, *value_scales;
} HeadPage;

EXPORT int head_page_bytes(int type, int head_width) {
  int values = head_width + tile_count(head_width) * TILE_ROWS;
  return PAGE_TOKENS * (values * float_bytes(type) + (type == I8 ? 2 * sizeof(float) : 0));
}

INLINE HeadPage head_page(const Attention *a, int token, int kv_head, int page) {
  int bytes = head_page_bytes(a->cache_type, a->head_width);
  uint8_t *keys =
      a->cache + a->pages[a->page_starts[token] + page] * a->page_bytes + kv_head * bytes;
  float *end = (float *)(keys + bytes);
  uint8_t *values = keys + a->head_width * PAGE_TOKENS * float_bytes(a->cache_type);
  return (HeadPage){keys, values, end - 2 * PAGE_TOKENS, end - PAGE_TOKENS};
}

INLINE float *head_of(const AttentionCall *call, int token, int head) {
  const Attention *a = call->attention;
  return call->qkv + (token * (a->heads + 2 * a->kv_heads) + head) * a->head_width;
}

static void place_head(const Attention *a, const Norm *norm, int token, float *head) {
  if (norm) normalize_row(norm, head, head);
  int pairs = a->rotated_pairs;
  for (int i = 0; i < pairs; i += LANES) {
    Floats cosine = load_up_to(a->cosines + token * pairs + i, pairs - i);
    Floats sine = load_up_to(a->sines + token * pairs + i, pairs - i);
    Floats x = load_up_to(head + i, pairs - i), y = load_up_to(head + pairs + i, pairs - i);
    store_up_to(head + i, x * cosine - y * sine, pairs - i);
    store_up_to(head + pairs + i, y * cosine + x * sine, pairs - i);
  }
}

// Writes a head in the cache's type, padded with zeros to whole tiles. Gives its scale.
INLINE float round_head(int type, const float *head, int width, uint8_t *to) {
  Floats sizes = splat(1e-30f);
  for (int i = 0; type == I8 && i < width; i += LANES) {
    sizes = larger(sizes, (Floats)((Words)load_up_to(head + i, width - i) & 0x7fffffff));
  }
  float scale = largest_lane(sizes) / 127;
  memset(to, 0, tile_count(width) * TILE_ROWS * float_bytes(type));
  for (int i = 0; i < width; i += LANES, to += LANES * float_bytes(type)) {
    Floats values = load_up_to(head + i, width - i), least = splat(-LARGEST_F16);
    if (type == F32) store(to, values);
    if (type == F16) store_f16(to, larger(least, -larger(least, -values)));
    if (type == I8) store_low_bytes((int8_t *)to, (Words)(values / scale + ROUNDER));
  }
  return scale;
}

INLINE void cache_token(int type, const AttentionCall *call, int token, int kv_head) {
  const Attention *a = call->attention;
  int size = float_bytes(type), slot = a->positions[token] % PAGE_TOKENS, width = a->head_width;
  HeadPage page = head_page(a, token, kv_head, a->positions[token] / PAGE_TOKENS);
  _Alignas(LINE_BYTES) uint8_t rounded[4 * MAX_HEAD_WIDTH];

  float *key = head_of(call, token, a->heads + kv_head);
  place_head(a, a->key_norm, token, key);
  float key_scale = round_head(type, key, width, rounded);
  for (int i = 0; i < width; i++) {
    memcpy(page.keys + (i * PAGE_TOKENS + slot) * size, rounded + i * size, size);
  }
  float value_scale = round_head(type, key + a->kv_heads * width, width, rounded);
  for (int tile = 0, bytes = TILE_ROWS * size; tile < tile_count(width); tile++) {
    memcpy(page.values + (tile * PAGE_TOKENS + slot) * bytes, rounded + tile * bytes, bytes);
  }
  if (type == I8) page.key_scales[slot] = key_scale, page.value_scales[slot] = value_scale;
}

static void cache_head(const void *task, int kv_head) {
  const AttentionCall *call = task;
  for (int token = 0; token < call->tokens; token++) {
    switch (call->attention->cache_type) {
    case F32: cache_token(F32, call, token, kv_head); break;
    case F16: cache_token(F16, call, token, kv_head); break;
    case I8: cache_token(I8, call, token, kv_head); break;
    }
  }
}

// A query's softmax so far.
typedef struct {
  float largest, total;
} Softmax;

// Turns scores `from` up to `to` of a span into weights, and the others below `count` into zeros.
// Gives the factor by which the earlier spans' weights shrink.
static float weigh_span(Softmax *softmax, float *scores, int from, int to, int count) {
  for (int i = 0; i < MIN(from, count); i++) scores[i] = -INFINITY;
  for (int i = MAX(to, 0); i < count; i++) scores[i] = -INFINITY;
  Floats most = splat(softmax->largest), totals = {0};
  for (int i = 0; i < count; i += LANES) most = larger(load(scores + i), most);
  float largest = largest_lane(most);
  for (int i = 0; i < count; i += LANES) {
    Floats weights = exponential(load(scores + i) - largest);
    store(scores + i, weights);
    totals += weights;
  }
  float shrink =
      largest == softmax->largest ? 1 : exponential(splat(softmax->largest - largest))[0];
  *softmax = (Softmax){largest, softmax->total * shrink + sum_of_lanes(totals)};
  return shrink;
}

INLINE void scale_by(float *values, const float *scales) {
  UNROLLED(v, TILE_VECTORS)
    store(values + v * LANES, load(values + v * LANES) * load(scales + v * LANES));
}

// Some heads of one key-value head, for one run of tokens.
static void attend_run(const void *task, int index) {
  const AttentionCall *call = task;
  const Attention *a = call->attention;
  Run run = call->runs[index % call->run_count];
  int heads = call->heads_per_job, first_head = index / call->run_count * heads;
  int kv_head = first_head / (a->heads / a->kv_heads), count = run.count * heads;
  int type = a->cache_type, width = a->head_width, padded = tile_count(width) * TILE_ROWS;
  int position = a->positions[run.first], end = position + run.count;
  int first_page = MAX(0, position + 1 - a->window_tokens) / SPAN_TOKENS * SPAN_PAGES;
  int end_page = tile_count(end), tile_bytes = PAGE_TOKENS * TILE_ROWS * float_bytes(type);

  _Alignas(LINE_BYTES) float queries[MAX_QUERIES * MAX_HEAD_WIDTH];
  _Alignas(LINE_BYTES) float sums[MAX_QUERIES * MAX_HEAD_WIDTH];
  _Alignas(LINE_BYTES) float scores[MAX_QUERIES][SPAN_TOKENS];
  Softmax softmax[MAX_QUERIES];
  for (int q = 0; q < count; q++) {
    float *query = head_of(call, run.first + q / heads, first_head + q % heads);
    place_head(a, a->query_norm, run.first + q / heads, query);
    for (int i = 0; i < width; i += LANES) {
      store(queries + q * padded + i, load_up_to(query + i, width - i) * a->score_scale);
    }
    softmax[q] = (Softmax){-1e30f, 0};
  }
  memset(sums, 0, count * padded * sizeof(float));

  for (int span = first_page; span < end_page; span += SPAN_PAGES) {
    int pages = MIN(SPAN_PAGES, end_page - span), start = span * PAGE_TOKENS;
    memset(scores, 0, count * sizeof scores[0]);
    for (int p = 0; p < pages; p++) {
      HeadPage page = head_page(a, run.first, kv_head, span + p);
      float *to = scores[0] + p * PAGE_TOKENS;
      FloatProduct keys = {page.keys, width, page.values, queries, padded, to, SPAN_TOKENS};
      multiply_floats(type, &keys, count);
      for (int q = 0; type == I8 && q < count; q++) scale_by(to + q * SPAN_TOKENS, page.key_scales);
    }
    for (int q = 0; q < count; q++) {
      int to = position + q / heads + 1 - start;
      float shrink =
          weigh_span(&softmax[q], scores[q], to - a->window_tokens, to, pages * PAGE_TOKENS);
      for (float *sum = sums + q * padded; shrink != 1 && sum < sums + (q + 1) * padded;
           sum += LANES) {
        store(sum, load(sum) * shrink);
      }
    }
    for (int p = 0; p < pages; p++) {
      HeadPage page = head_page(a, run.first, kv_head, span + p);
      HeadPage next = head_page(a, run.first, kv_head, MIN(span + p + SPAN_PAGES, end_page - 1));
      float *weights = scores[0] + p * PAGE_TOKENS;
      for (int q = 0; type == I8 && q < count; q++)
        scale_by(weights + q * SPAN_TOKENS, page.value_scales);
      // Slots past the end hold whatever an earlier sequence left, so they are not read.
      int filled = MIN(PAGE_TOKENS, end - start - p * PAGE_TOKENS);
      for (int tile = 0; tile < padded / TILE_ROWS; tile++) {
        FloatProduct values = {page.values + tile * tile_bytes,
                               filled,
                               next.keys + tile * tile_bytes,
                               weights,
                               SPAN_TOKENS,
                               sums + tile * TILE_ROWS,
                               padded};
        multiply_floats(type, &values, count);
      }
    }
  }

  for (int q = 0; q < count; q++) {
    float *to =
        call->output + ((run.first + q / heads) * a->heads + first_head + q % heads) * width;
    for (int i = 0; i < width; i += LANES) {
      store_up_to(to + i, load(sums + q * padded + i) / softmax[q].total, width - i);
    }
  }
}

static void split_into_runs(AttentionCall *call) {
  const int32_t *sequences = call->attention->page_starts;
  call->run_count = 0;
  for (int first = 0, end; first < call->tokens; first = end) {
    int limit = MIN(call->tokens, first + MAX_QUERIES / call->heads_per_job);
    for (end = first + 1; end < limit && sequences[end] == sequences[first];) end++;
    call->runs[call->run_count++] = (Run){first, end - first};
  }
}

// Adds the tokens to the cache, then attends. It overwrites `qkv`.
EXPORT void attend(Pool *pool, const Attention *a, float *qkv, float *output, int tokens) {
  AttentionCall call = {.attention = a, .qkv = qkv, .output = output, .tokens = tokens};
  in_parallel(pool, a->kv_heads, cache_head, &call);

  // The heads of a group go together, as far as that leaves every thread a job.
  int group = a->heads / a->kv_heads, jobs = 0;
  for (int heads = MIN(group, MAX_QUERIES); heads && jobs < pool->threads; heads--) {
    if (group % heads) continue;
    call.heads_per_job = heads;
    split_into_runs(&call);
    jobs = call.run_count * a->heads / heads;
  }
  in_parallel(pool, jobs, attend_run, &call);
}
