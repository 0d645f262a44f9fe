// Copies a matrix into Q4_0, for the first stage of a head.

typedef struct {
  const Matrix *from, *to;
  // Each column has its mean taken off, and is then multiplied by its factor.
  const float *means, *factors;
  // For each row of whole tiles, the root mean square of what rounding changed.
  float *errors;
} Coarsening;

// Block `b` of one vector of a tile's rows. `scales` carries a group's from its first block on.
static void read_block(const Matrix *matrix, const uint8_t *tile, int b, int vector, Scales *scales,
                       Floats to[BLOCK_COLUMNS]) {
  Format format = format_of(matrix->type);
  if (!format.low_bits) {
    for (int64_t i = 0, size = float_bytes(matrix->type); i < BLOCK_COLUMNS; i++) {
      int64_t at = (b * BLOCK_COLUMNS + i) * TILE_ROWS + vector * LANES;
      to[i] = load_as_floats(matrix->type, tile + at * size);
    }
    return;
  }
  const uint8_t *group = tile + b / group_blocks(format) * group_bytes(format);
  b %= group_blocks(format);
  if (!b) read_scales(format, group, vector, scales);
  Words codes[BLOCK_WORDS];
  read_codes(format, group + scales_bytes(format) + b * block_bytes(format), vector, codes);
  for (int half = 0; half < 2; half++) {
    Floats scale = scales->scale, min = scales->min;
    if (format.sub.count) {
      int part = (2 * b + half) * format.sub.count / MAX_SUB_SCALES;
      scale *= to_floats(scales->sub_scales[part]), min *= to_floats(scales->sub_mins[part]);
    }
    UNROLLED(i, 16) {
      Words top = codes[4 * half + i / 4] << (24 - i % 4 * 8);
      Ints code = BYTE_BIAS ? (Ints)(top >> 24) : (Ints)top >> 24;
      to[16 * half + i] = scale * to_floats(code) + min;
    }
  }
}

// Gives the sum of the squared errors.
INLINE Floats write_coarse_block(const Floats values[BLOCK_COLUMNS], int vector, uint8_t *to) {
  Format format = format_of(Q4_0);
  Floats largest = {0}, squares = {0};
  for (int i = 0; i < BLOCK_COLUMNS; i++) {
    largest = larger(largest, (Floats)((Words)values[i] & 0x7fffffff));
  }
  // The step stays a normal f16, and is wide enough that no value is clipped.
  Floats step = -larger(splat(-65504), -larger(splat(0x1p-14f), largest * (1 / 7.49f)));
  store_f16(to + vector * LANES * 2, step);
  step = load_f16(to + vector * LANES * 2);
  Floats inverse = 1 / step;
  Words planes[4] = {{0}};
  UNROLLED(i, BLOCK_COLUMNS) {
    Words code = (Words)(values[i] * inverse + (ROUNDER + format.zero)) & 15;
    Floats error = to_floats((Ints)code - format.zero) * step - values[i];
    squares += error * error;
    planes[i / 4 % 4] |= code << (i % 4 * 8 + i / 16 * 4);
  }
  to += scales_bytes(format) + vector * sizeof(Words);
  UNROLLED(i, 4) store(to + i * PLANE_BYTES, (Floats)planes[i]);
  return squares;
}

static void coarsen_tile(const void *task, int index) {
  const Coarsening *call = task;
  const uint8_t *from = call->from->tiles + index * call->from->tile_bytes;
  uint8_t *to = call->to->tiles + index * call->to->tile_bytes;
  float *errors = call->errors + index * TILE_ROWS;
  for (int v = 0; v < TILE_VECTORS; v++) {
    Scales scales = {0};
    Floats squares = {0}, values[BLOCK_COLUMNS];
    for (int b = 0; b < call->from->columns / BLOCK_COLUMNS; b++) {
      read_block(call->from, from, b, v, &scales, values);
      for (int i = 0, column = b * BLOCK_COLUMNS; i < BLOCK_COLUMNS; i++, column++) {
        values[i] = (values[i] - call->means[column]) * call->factors[column];
      }
      squares += write_coarse_block(values, v, to + b * group_bytes(format_of(Q4_0)));
    }
    store(errors + v * LANES, squares / (float)call->from->columns);
  }
  for (int row = 0; row < TILE_ROWS; row++) errors[row] = sqrtf(errors[row]);
}

EXPORT void coarsen(Pool *pool, const Matrix *from, const Matrix *to, const float *means,
                    const float *factors, float *errors) {
  in_parallel(pool, tile_count(from->rows), coarsen_tile,
              &(Coarsening){from, to, means, factors, errors});
}
