// The inner loops: one tile of weights times some tokens. Each sum is taken in the order of the
// columns, with the same operations for any number of tokens, so no result depends on the batch.

// How far ahead of its reads a kernel asks for memory.
#define PREFETCH_BYTES 2048

INLINE void prefetch(const uint8_t *from, int bytes) {
  UNROLLED(line, (bytes + LINE_BYTES - 1) / LINE_BYTES)
    __builtin_prefetch(from + line * LINE_BYTES);
}

// 32 inputs of one token, rounded to 8 bits.
typedef struct {
  int8_t codes[BLOCK_COLUMNS];
  float scale;
  // Of the rounded inputs: all, the first 16 and the last 16.
  float sum, half_sums[2];
} Block;

static void quantize_block(const float *inputs, Block *to) {
  enum { VECTORS = BLOCK_COLUMNS / LANES };
  Floats values[VECTORS], sizes = {0}, sums[2] = {{0}, {0}};
  UNROLLED(i, VECTORS) {
    values[i] = load(inputs + i * LANES);
    sizes = larger(sizes, (Floats)((Words)values[i] & 0x7fffffff));
  }
  float largest = largest_lane(sizes), inverse = largest > 1e-30f ? 127 / largest : 0;
  UNROLLED(i, VECTORS) {
    Floats shifted = multiply_add(values[i], splat(inverse), splat(ROUNDER));
    store_low_bytes(to->codes + i * LANES, (Words)shifted);
    sums[2 * i / VECTORS] += shifted - ROUNDER;
  }
  to->scale = largest * (1 / 127.0f);
  UNROLLED(i, 2) to->half_sums[i] = to->scale * sum_of_lanes(sums[i]);
  to->sum = to->half_sums[0] + to->half_sums[1];
}

typedef Floats TileSums[TILE_VECTORS];

// A block's codes are unpacked once and stay in registers while the tokens go by.
INLINE void multiply_block(Format format, const uint8_t *block, int first_vector,
                           Scale scales[][MAX_SUB_SCALES], int first_scale, const Block *inputs,
                           int tokens, TileSums *restrict sums) {
  int parts = format.sub.count == 16 ? 2 : 1, words = BLOCK_WORDS / parts;
  int bits = format.indexed ? 8 : format.low_bits + format.high_bits;
  Words codes[HELD_VECTORS][BLOCK_WORDS];
  Scale held[HELD_VECTORS][2];
  UNROLLED(v, HELD_VECTORS) {
    read_codes(format, block, first_vector + v, codes[v]);
    UNROLLED(part, parts) held[v][part] = scales[first_vector + v][first_scale * parts + part];
  }
  for (const Block *input = inputs; input < inputs + tokens; input++, sums++) {
    UNROLLED(v, HELD_VECTORS) {
      Floats sum = (*sums)[first_vector + v];
      UNROLLED(part, parts) {
        Ints product = dot(codes[v] + part * words, input->codes + 4 * part * words, words, bits);
        if (format.has_min || format.zero) {
          float inputs_sum = parts == 1 ? input->sum : input->half_sums[part];
          sum = multiply_add(held[v][part].offset, splat(inputs_sum), sum);
        }
        sum = multiply_add(to_floats(product), held[v][part].scale * input->scale, sum);
      }
      (*sums)[first_vector + v] = sum;
    }
  }
}

// `inputs` is `[block][token]`.
INLINE void multiply_groups(Format format, const uint8_t *tile, int columns, const Block *inputs,
                            int tokens, TileSums *restrict sums) {
  for (int column = 0; column < columns; column += group_blocks(format) * BLOCK_COLUMNS) {
    Scale scales[TILE_VECTORS][MAX_SUB_SCALES];
    prefetch(tile + PREFETCH_BYTES, scales_bytes(format));
    for (int v = 0; v < TILE_VECTORS; v++) read_scales(format, tile, v, scales[v]);
    tile += scales_bytes(format);
    for (int b = 0; b < group_blocks(format); b++, tile += block_bytes(format), inputs += tokens) {
      for (int v = 0; v < TILE_VECTORS; v += HELD_VECTORS) {
        int share_bytes = block_bytes(format) * HELD_VECTORS / TILE_VECTORS;
        prefetch(tile + PREFETCH_BYTES + v / HELD_VECTORS * share_bytes, share_bytes);
        multiply_block(format, tile, v, scales, b, inputs, tokens, sums);
      }
    }
  }
}

// Adds to `sums`.
static void multiply_quantized(int type, const uint8_t *tile, int columns, const Block *inputs,
                               int tokens, TileSums *restrict sums) {
  switch (type) {
    // A copy for one token, which needs no loop over them.
#define AS_PRODUCT(name, ...)                                                                      \
  case name:                                                                                       \
    return tokens == 1 ? multiply_groups(format_of(name), tile, columns, inputs, 1, sums)          \
                       : multiply_groups(format_of(name), tile, columns, inputs, tokens, sums);
    QUANTIZED_TYPES(AS_PRODUCT)
  }
}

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
  case I8: return multiply_floats_of(I8, p, tokens);
  }
}
