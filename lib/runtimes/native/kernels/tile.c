// One tile of floats times some tokens. Here and in quantized.c, each sum is taken in the order of
// the columns, with the same operations for any number of tokens: no result depends on the batch.

// How far ahead of its reads a kernel asks for memory.
#define PREFETCH_BYTES 4096
// The most tokens that go by a tile at a time.
#define MAX_RUN_TOKENS 128

INLINE void prefetch(const uint8_t *from, int bytes) {
  UNROLLED(line, (bytes + LINE_BYTES - 1) / LINE_BYTES)
    __builtin_prefetch(from + line * LINE_BYTES);
}

typedef Floats TileSums[TILE_VECTORS];

// A tile of floats, and rows of floats to multiply it by. Strides count floats.
typedef struct {
  const uint8_t *tile;
  int columns;
  // As many bytes as the tile has are fetched from here meanwhile.
  const uint8_t *upcoming;
  const float *inputs;
  int64_t input_stride;
  float *sums;
  int64_t sum_stride;
} FloatProduct;

INLINE void multiply_held_tokens(int type, const FloatProduct *p, int first, int tokens) {
  const float *inputs = p->inputs + first * p->input_stride;
  float *sums = p->sums + first * p->sum_stride;
  int size = float_bytes(type);
  TileSums held[HELD_TOKENS];
  UNROLLED(t, tokens)
    UNROLLED(v, TILE_VECTORS) held[t][v] = load(sums + t * p->sum_stride + v * LANES);
  for (int64_t column = 0; column < p->columns; column++) {
    prefetch(p->upcoming + column * TILE_ROWS * size, TILE_ROWS * size);
    UNROLLED(v, TILE_VECTORS) {
      Floats weights = load_as_floats(type, p->tile + (column * TILE_ROWS + v * LANES) * size);
      UNROLLED(t, tokens) {
        held[t][v] = multiply_add(weights, splat(inputs[t * p->input_stride + column]), held[t][v]);
      }
    }
  }
  UNROLLED(t, tokens)
    UNROLLED(v, TILE_VECTORS) store(sums + t * p->sum_stride + v * LANES, held[t][v]);
}

INLINE void multiply_floats_of(int type, const FloatProduct *p, int tokens) {
  int t = 0;
  for (; t + HELD_TOKENS <= tokens; t += HELD_TOKENS) multiply_held_tokens(type, p, t, HELD_TOKENS);
  if (HELD_TOKENS > 3 && t + 3 <= tokens) multiply_held_tokens(type, p, t, 3), t += 3;
  if (tokens - t == 2) multiply_held_tokens(type, p, t, 2);
  if (tokens - t == 1) multiply_held_tokens(type, p, t, 1);
}

// Adds to the sums.
static void multiply_floats(int type, const FloatProduct *p, int tokens) {
  switch (type) {
  case F32: return multiply_floats_of(F32, p, tokens);
  case F16: return multiply_floats_of(F16, p, tokens);
  case BF16: return multiply_floats_of(BF16, p, tokens);
  }
}
