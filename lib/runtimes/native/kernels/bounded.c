// An 8-bit product for encoders, whose passes are bound by arithmetic and not by memory.
//
// Without VNNI, half the work of an 8-bit product is widening its sums from 16 bits. Here they stay
// 16 bits wide for a whole block. Each of a lane's two sums takes every other pair of columns, and
// weights and inputs are scaled so that such a half of a block has a length of at most 181. By the
// Cauchy-Schwarz inequality the sum then ends within 181^2 < 2^15, however it wraps on the way.

#define BOUNDED_COLUMNS 64
#define BOUNDED_WORDS (BOUNDED_COLUMNS / 4)
// Rounding 32 values lengthens them by less than 3.
#define LONGEST_HALF 178.0f
// The vectors of rows and the tokens whose sums are in registers together.
#define SUMMED_VECTORS 2
#define SUMMED_TOKENS 6

// A tile is a run of these. The last is padded with zeros.
typedef struct {
  float scales[TILE_ROWS];
  // What the sums start from, which cancels INPUT_BIAS.
  int32_t starts[TILE_ROWS];
  uint32_t words[BOUNDED_WORDS][TILE_ROWS];
} BoundedWeights;

typedef struct {
  int8_t codes[BOUNDED_COLUMNS];
  float scale;
} BoundedInputs;

INLINE int bounded_blocks(int columns) { return (columns + BOUNDED_COLUMNS - 1) / BOUNDED_COLUMNS; }

// Rounds the first `count` values of a block, times their `factors` if there are any, with a step
// of at least `least_step`. Gives the step.
INLINE float round_bounded(const float *from, const float *factors, int count, float least_step,
                           int bias, int8_t *to) {
  enum { VECTORS = BOUNDED_COLUMNS / LANES };
  static const float is_first_half[] = {1, 1, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0};
  Floats values[VECTORS], sizes = {0}, first = {0}, second = {0};
  UNROLLED(i, VECTORS) {
    int left = count - i * LANES;
    values[i] = left > 0 ? load_up_to(from + i * LANES, left) : splat(0);
    if (factors && left > 0) values[i] *= load_up_to(factors + i * LANES, left);
    sizes = larger(sizes, (Floats)((Words)values[i] & 0x7fffffff));
    Floats squares = values[i] * values[i], mask = load(is_first_half + i * LANES % 4);
    first = multiply_add(squares, mask, first);
    second = multiply_add(squares, 1 - mask, second);
  }
  float halves[] = {sum_of_lanes(first), sum_of_lanes(second)};
  float by_length = sqrtf(MAX(halves[0], halves[1])) * (1 / LONGEST_HALF);
  float by_size = largest_lane(sizes) * (1 / 127.0f);
  // In this order a NaN is kept.
  float step = MAX(MAX(by_size, least_step), by_length);
  // Below this the squares underflow.
  float inverse = step > 1e-18f ? 1 / step : 0;
  UNROLLED(i, VECTORS) {
    Floats shifted = multiply_add(values[i], splat(inverse), splat(ROUNDER + bias));
    store_low_bytes(to + i * LANES, (Words)shifted);
  }
  return step;
}

// Takes a whole block apart from the last, so that it is compiled without the checks.
static void round_inputs(const float *from, const float *factors, int count, BoundedInputs *to) {
  to->scale = count >= BOUNDED_COLUMNS
                  ? round_bounded(from, factors, BOUNDED_COLUMNS, 0, INPUT_BIAS, to->codes)
                  : round_bounded(from, factors, count, 0, INPUT_BIAS, to->codes);
}

EXPORT int bounded_tile_bytes(int columns) {
  return bounded_blocks(columns) * sizeof(BoundedWeights);
}

EXPORT void write_bounded_row(const Matrix *matrix, int row, const float *from) {
  BoundedWeights *block = (BoundedWeights *)(matrix->tiles + row / TILE_ROWS * matrix->tile_bytes);
  int place = row % TILE_ROWS;
  for (int left = matrix->columns; left > 0; left -= BOUNDED_COLUMNS, block++) {
    // A pair of products saturates unless the sizes of its weights add up to 128 at most.
    float pair = 0;
    for (int i = 0; i + 1 < MIN(left, BOUNDED_COLUMNS); i += 2) {
      pair = MAX(pair, fabsf(from[i]) + fabsf(from[i + 1]));
    }
    int8_t codes[BOUNDED_COLUMNS], opposites[BOUNDED_COLUMNS];
    block->scales[place] = round_bounded(from, 0, left, pair / 126.9f, 0, codes);
    for (int i = 0; i < BOUNDED_COLUMNS; i++) opposites[i] = -codes[i];
    Ints start = {0};
    for (int i = 0; i < BOUNDED_WORDS; i++) {
      block->words[i][place] = read_word(codes + 4 * i);
      Words weights = (Words){0} + read_word(opposites + 4 * i);
      start = add_products(start, weights, INPUT_BIAS * 0x01010101u);
    }
    block->starts[place] = start[0];
    from += MIN(left, BOUNDED_COLUMNS);
  }
}

INLINE void multiply_bounded_block(const BoundedWeights *block, const BoundedInputs *inputs,
                                   int tokens, TileSums *restrict sums) {
  for (int first = 0; first < TILE_VECTORS; first += SUMMED_VECTORS) {
    Ints held[SUMMED_TOKENS][SUMMED_VECTORS];
    UNROLLED(v, SUMMED_VECTORS)
      UNROLLED(t, tokens) held[t][v] = (Ints)load(block->starts + (first + v) * LANES);
    // Unrolled, it would run out of registers.
    _Pragma("GCC unroll 1") for (int i = 0; i < BOUNDED_WORDS; i++) {
      Words weights[SUMMED_VECTORS];
      UNROLLED(v, SUMMED_VECTORS) weights[v] = (Words)load(block->words[i] + (first + v) * LANES);
      UNROLLED(t, tokens) {
        uint32_t four = read_word(inputs[t].codes + 4 * i);
        UNROLLED(v, SUMMED_VECTORS) held[t][v] = add_products(held[t][v], weights[v], four);
      }
    }
    UNROLLED(t, tokens) {
      UNROLLED(v, SUMMED_VECTORS) {
        Floats scale = load(block->scales + (first + v) * LANES) * inputs[t].scale;
        sums[t][first + v] = multiply_add(to_floats(widen(held[t][v])), scale, sums[t][first + v]);
      }
    }
  }
}

// Adds to `sums`. `inputs` is `[block][token]`, with `stride` tokens to a block.
static void multiply_bounded(const uint8_t *tile, int columns, const BoundedInputs *inputs,
                             int stride, int tokens, TileSums *restrict sums) {
  const BoundedWeights *block = (const BoundedWeights *)tile;
  for (int b = 0; b < bounded_blocks(columns); b++, block++, inputs += stride) {
    prefetch((const uint8_t *)(block + 1), sizeof *block);
    int t = 0;
    for (; t + SUMMED_TOKENS <= tokens; t += SUMMED_TOKENS) {
      multiply_bounded_block(block, inputs + t, SUMMED_TOKENS, sums + t);
    }
    if (t + 3 <= tokens) multiply_bounded_block(block, inputs + t, 3, sums + t), t += 3;
    if (tokens - t == 2) multiply_bounded_block(block, inputs + t, 2, sums + t);
    if (tokens - t == 1) multiply_bounded_block(block, inputs + t, 1, sums + t);
  }
}
