// The key-value cache. A page holds 32 positions of a sequence, and for each layer and head:
//
//   keys    [word of dimensions][position]
//   values  [tile of dimensions][word of positions][dimension]
//   f32     [position] the keys' scales, then the binary logarithms of the values' scales
//
// In an F32 cache a word is one float, and there are no scales. In the others it is two integers,
// of 16 bits for F16 and of 8 for I8: two neighbouring dimensions, or two positions 16 apart.

#define PAGE_TOKENS TILE_ROWS
#define MAX_HEAD_WIDTH 512
// Queries and 16-bit keys are scaled to this length, so that no sum of their products overflows.
#define ROUNDED_LENGTH 32000
// The largest 16-bit value. Two pages of them times the largest weights fit 32 bits.
#define LARGEST_VALUE 4095
#define LARGEST_WEIGHT 8191

typedef struct {
  int64_t heads, kv_heads, head_width;
  // A token attends to this many tokens at most, itself included.
  int64_t window_tokens;
  float score_scale;
  // The input has only queries, and another layer has cached the keys and values.
  bool reads_only;
  // Null, or applied to each head before it is rotated.
  const Norm *query_norm, *key_norm, *value_norm;
  // Dimension i turns with dimension i + `rotated_pairs`. The tables are `[token][pair]`.
  int64_t rotated_pairs;
  const float *cosines, *sines;
  // This layer's part of the first page.
  uint8_t *cache;
  int64_t cache_type, page_bytes, sequence_pages;
  // The first two are for each token. The last is `[sequence][sequence_pages]`.
  const int32_t *positions, *sequences, *pages;
  // Room for the results of spans that are shared out among the threads.
  float *partials;
  int64_t partial_floats;
} Attention;

typedef struct {
  uint8_t *keys, *values;
  float *key_scales, *value_logs;
} HeadPage;

INLINE int word_count(int type, int values) { return type == F32 ? values : (values + 1) / 2; }

// Of one word for each of 32 positions or dimensions.
INLINE int word_row_bytes(int type) { return TILE_ROWS * (type == I8 ? 2 : 4); }

INLINE int value_tile_bytes(int type) {
  return word_count(type, PAGE_TOKENS) * word_row_bytes(type);
}

INLINE int head_bytes(int type, int head_width) {
  return word_count(type, head_width) * word_row_bytes(type) +
         tile_count(head_width) * value_tile_bytes(type) +
         (type == F32 ? 0 : 2 * PAGE_TOKENS * sizeof(float));
}

// Calls of an exported function are never inlined, so the kernels use the one above.
EXPORT int head_page_bytes(int type, int head_width) { return head_bytes(type, head_width); }

INLINE HeadPage head_page(int type, const Attention *a, int token, int kv_head, int page) {
  int64_t number = a->pages[a->sequences[token] * a->sequence_pages + page];
  uint8_t *keys = a->cache + number * a->page_bytes + kv_head * head_bytes(type, a->head_width);
  uint8_t *values = keys + word_count(type, a->head_width) * word_row_bytes(type);
  float *scales = (float *)(values + tile_count(a->head_width) * value_tile_bytes(type));
  return (HeadPage){keys, values, scales, scales + PAGE_TOKENS};
}

// A head, padded with zeros to whole tiles. It holds floats, or integers once it is rounded.
typedef union {
  _Alignas(LINE_BYTES) float floats[MAX_HEAD_WIDTH];
  int32_t codes[MAX_HEAD_WIDTH];
} Head;

// A row of `qkv` is a token's queries, keys and values.
static void read_head(const Attention *a, const float *qkv, int token, int head, const Norm *norm,
                      bool rotates, Head *to) {
  int width = a->head_width, pairs = rotates ? a->rotated_pairs : 0;
  const float *from = qkv + (token * (a->heads + 2 * a->kv_heads * !a->reads_only) + head) * width;
  float *x = to->floats;
  for (int i = 0; i < tile_count(width) * TILE_ROWS; i += LANES) {
    store(x + i, i < width ? load_up_to(from + i, width - i) : splat(0));
  }
  if (norm) normalize_row(norm, x, x);
  for (int i = 0; i < pairs; i += LANES) {
    Floats cosine = load_up_to(a->cosines + token * pairs + i, pairs - i);
    Floats sine = load_up_to(a->sines + token * pairs + i, pairs - i);
    Floats low = load_up_to(x + i, pairs - i), high = load_up_to(x + pairs + i, pairs - i);
    store_up_to(x + i, low * cosine - high * sine, pairs - i);
    store_up_to(x + pairs + i, high * cosine + low * sine, pairs - i);
  }
}

typedef enum { BY_LENGTH, BY_LARGEST } Measure;

// Scales a head so that it measures `size`, and rounds it. Gives the scale, which keeps a NaN.
static float round_head(Head *head, int width, Measure measure, float size) {
  Floats squares = {0}, sizes = {0};
  for (int i = 0; i < width; i += LANES) {
    Floats values = load(head->floats + i);
    squares = multiply_add(values, values, squares);
    sizes = larger(sizes, (Floats)((Words)values & 0x7fffffff));
  }
  float length = sqrtf(sum_of_lanes(squares));
  float measured = measure == BY_LENGTH || !isfinite(length) ? length : largest_lane(sizes);
  float scale = MAX(1e-10f, measured) / size, inverse = isfinite(scale) ? 1 / scale : 0;
  for (int i = 0; i < width; i += LANES) {
    Floats shifted = multiply_add(load(head->floats + i), splat(inverse), splat(ROUNDER));
    store(head->codes + i, inverse ? (Floats)((Words)shifted - (Words)splat(ROUNDER)) : splat(0));
  }
  return scale;
}

// Sets one half of a word, or all of an F32 one.
INLINE void write_code(int type, uint8_t *words, int word, int half, int32_t code) {
  if (type == F32) ((int32_t *)words)[word] = code;
  if (type == F16) ((int16_t *)words)[2 * word + half] = code;
  if (type == I8) ((int8_t *)words)[2 * word + half] = code;
}

INLINE void cache_token(int type, const Attention *a, const float *qkv, int token, int kv_head) {
  int slot = a->positions[token] % PAGE_TOKENS, width = a->head_width;
  int halves = type == F32 ? 1 : 2, value_words = PAGE_TOKENS / halves;
  HeadPage page = head_page(type, a, token, kv_head, a->positions[token] / PAGE_TOKENS);
  Head key, value;
  read_head(a, qkv, token, a->heads + kv_head, a->key_norm, true, &key);
  read_head(a, qkv, token, a->heads + a->kv_heads + kv_head, a->value_norm, false, &value);
  if (type != F32) {
    page.key_scales[slot] = type == I8 ? round_head(&key, width, BY_LARGEST, 127)
                                       : round_head(&key, width, BY_LENGTH, ROUNDED_LENGTH);
    page.value_logs[slot] =
        log2f(round_head(&value, width, BY_LARGEST, type == I8 ? 127 : LARGEST_VALUE));
  }
  for (int word = 0; word < word_count(type, width); word++) {
    UNROLLED(half, halves) {
      write_code(type, page.keys, word * PAGE_TOKENS + slot, half, key.codes[halves * word + half]);
    }
  }
  for (int tile = 0; tile < tile_count(width); tile++) {
    int first = (tile * value_words + slot % value_words) * TILE_ROWS;
    UNROLLED(i, TILE_ROWS) {
      write_code(type, page.values, first + i, slot / value_words,
                 value.codes[tile * TILE_ROWS + i]);
    }
  }
}

typedef struct {
  const Attention *attention;
  const float *qkv;
  int tokens;
} CacheCall;

// One head of up to a page's worth of tokens.
static void cache_tokens(const void *task, int index) {
  const CacheCall *call = task;
  const Attention *a = call->attention;
  int parts = tile_count(call->tokens), kv_head = index / parts,
      first = index % parts * PAGE_TOKENS;
  for (int token = first; token < MIN(first + PAGE_TOKENS, call->tokens); token++) {
    switch (a->cache_type) {
    case F32: cache_token(F32, a, call->qkv, token, kv_head); break;
    case F16: cache_token(F16, a, call->qkv, token, kv_head); break;
    case I8: cache_token(I8, a, call->qkv, token, kv_head); break;
    }
  }
}
