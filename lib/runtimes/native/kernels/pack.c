// Turns rows as a GGUF file stores them into the tiles of layout.h, and reads a row back.

// One row's group, whatever its type.
typedef struct {
  uint16_t scale, min;
  // The sub-scales, then the sub-mins.
  uint8_t subs[2 * MAX_SUB_SCALES];
  uint32_t codes[8][BLOCK_WORDS];
} Group;

INLINE uint16_t read_half(const uint8_t *from) { return from[0] | from[1] << 8; }

// ORs a field of each of `count` bytes into the codes.
INLINE void add_bits(uint32_t *codes, const uint8_t *from, int count, int shift, int bits, int to) {
  uint32_t mask = ((1u << bits) - 1) * 0x01010101u;
  UNROLLED(i, count / 4) codes[i] |= (read_word(from + 4 * i) >> shift & mask) << to;
}

// The low halves of 16 bytes are a block's first codes, and the high halves its last.
INLINE void add_nibbles(uint32_t *codes, const uint8_t *from) {
  add_bits(codes, from, 16, 0, 4, 0);
  add_bits(codes + 4, from, 16, 4, 4, 0);
}

INLINE void add_fifth_bits(uint32_t *codes, uint32_t bits) {
  // The product moves each of four bits to a byte of its own.
  UNROLLED(i, BLOCK_WORDS) codes[i] |= ((bits >> 4 * i & 15) * 0x00204081u & 0x01010101u) << 4;
}

// The fields of each type, at the offsets that ggml's `block_*` structs give them.
INLINE void read_group(int type, const uint8_t *from, Group *to) {
  Format format = format_of(type);
  memset(to->codes, 0, group_blocks(format) * sizeof to->codes[0]);
  const uint8_t *halves = from + (type == Q2_K ? 80 : type == Q3_K ? 108 : type == Q6_K ? 208 : 0);
  to->scale = read_half(halves);
  // The K-quants subtract their min.
  to->min = format.has_min ? read_half(halves + 2) ^ (format.sub.count ? 0x8000 : 0) : 0;

  for (int b = 0; b < group_blocks(format); b++) {
    uint32_t *codes = to->codes[b];
    switch (type) {
    case Q8_0:
      UNROLLED(i, BLOCK_WORDS) codes[i] = read_word(from + 2 + 4 * i) ^ BYTE_BIAS * 0x01010101u;
      break;
    case Q2_K:
      add_bits(codes, from + 16 + b / 4 * 32, 32, b % 4 * 2, 2, 0);
      for (int i = 2 * b; i < 2 * b + 2; i++) {
        to->subs[i] = from[i] & 15;
        to->subs[16 + i] = from[i] >> 4;
      }
      break;
    case Q3_K:
      add_bits(codes, from + 32 + b / 4 * 32, 32, b % 4 * 2, 2, 0);
      add_bits(codes, from, 32, b, 1, 2);
      for (int i = 2 * b; i < 2 * b + 2; i++) {
        to->subs[i] = (from[96 + i % 8] >> i / 8 * 4 & 15) | (from[104 + i % 4] >> i / 4 * 2 & 3)
                                                                 << 4;
      }
      break;
    case Q4_K:
    case Q5_K:
      add_bits(codes, from + (type == Q5_K ? 48 : 16) + b / 2 * 32, 32, b % 2 * 4, 4, 0);
      if (type == Q5_K) add_bits(codes, from + 16, 32, b, 1, 4);
      for (int min = 0; min < 2; min++) {
        uint8_t shared = from[4 + 4 * min + b % 4];
        to->subs[8 * min + b] =
            b < 4 ? shared & 63 : (from[8 + b] >> 4 * min & 15) | shared >> 6 << 4;
      }
      break;
    case Q6_K:
      add_bits(codes, from + b / 4 * 64 + b % 2 * 32, 32, b % 4 / 2 * 4, 4, 0);
      add_bits(codes, from + 128 + b / 4 * 32, 32, b % 4 * 2, 2, 4);
      for (int i = 2 * b; i < 2 * b + 2; i++) to->subs[i] = from[192 + i] ^ 128;
      break;
    case IQ4_XS:
      add_nibbles(codes, from + 8 + 16 * b);
      to->subs[b] = (from[4 + b / 2] >> b % 2 * 4 & 15) | (read_half(from + 2) >> 2 * b & 3) << 4;
      break;
    default: {
      const uint8_t *rest = from + (format.has_min ? 4 : 2);
      if (format.high_bits) add_fifth_bits(codes, read_word(rest));
      add_nibbles(codes, rest + 4 * format.high_bits);
    }
    }
  }
}

// The reverse of `read_bits`.
INLINE void write_bits(uint8_t *planes, int bits, const uint32_t *codes, int from_bit) {
  uint32_t mask = ((1u << bits) - 1) * 0x01010101u;
  UNROLLED(plane, bits) {
    uint32_t word = 0;
    UNROLLED(i, 8 / bits) word |= (codes[plane + i * bits] >> from_bit & mask) << i * bits;
    memcpy(planes + plane * PLANE_BYTES, &word, 4);
  }
}

INLINE void write_group(Format format, const Group *from, uint8_t *to, int row) {
  memcpy(to + 2 * row, &from->scale, 2);
  if (format.has_min) memcpy(to + 2 * (TILE_ROWS + row), &from->min, 2);
  to += halves_bytes(format) + 4 * row;

  uint32_t words[5] = {0};
  UNROLLED(i, (1 + format.has_min) * format.sub.count) {
    uint64_t field = (uint64_t)from->subs[i] << i * format.sub.bits % 32;
    words[i * format.sub.bits / 32] |= field;
    words[i * format.sub.bits / 32 + 1] |= field >> 32;
  }
  for (int i = 0; i < sub_scale_words(format); i++, to += PLANE_BYTES) memcpy(to, &words[i], 4);

  for (int b = 0; b < group_blocks(format); b++, to += block_bytes(format)) {
    write_bits(to, format.low_bits, from->codes[b], 0);
    if (!format.high_bits) continue;
    write_bits(to + format.low_bits * PLANE_BYTES, format.high_bits, from->codes[b],
               format.low_bits);
  }
}

typedef struct {
  const Matrix *matrix;
  const uint8_t *source;
  const int32_t *order;
  int64_t row_bytes;
  int first_row, rows;
  atomic_bool *damaged;
} Packing;

INLINE bool is_finite(int type, const void *value) {
  uint16_t top = read_half((const uint8_t *)value + float_bytes(type) - 2);
  return ~top & (type == F16 ? 0x7c00 : 0x7f80);
}

INLINE void pack_tile_of(int type, const Packing *packing, int index) {
  const Matrix *matrix = packing->matrix;
  Format format = format_of(type);
  int rows = MIN(TILE_ROWS, packing->rows - index * TILE_ROWS);
  const uint8_t *sources[TILE_ROWS];
  for (int row = 0; row < rows; row++) {
    sources[row] = packing->source + packing->order[index * TILE_ROWS + row] * packing->row_bytes;
  }
  uint8_t *to = matrix->tiles + (packing->first_row / TILE_ROWS + index) * matrix->tile_bytes;
  bool finite = true;
  if (format.low_bits) {
    int step = packing->row_bytes / (matrix->tile_bytes / group_bytes(format));
    for (int64_t at = 0; at < packing->row_bytes; at += step, to += group_bytes(format)) {
      for (int row = 0; row < rows; row++) {
        Group group;
        read_group(type, sources[row] + at, &group);
        finite &= is_finite(F16, &group.scale) && is_finite(F16, &group.min);
        write_group(format, &group, to, row);
      }
    }
  } else {
    int size = float_bytes(type);
    for (int64_t at = 0; at < packing->row_bytes; at += size, to += TILE_ROWS * size) {
      for (int row = 0; row < rows; row++) {
        finite &= is_finite(type, sources[row] + at);
        memcpy(to + row * size, sources[row] + at, size);
      }
    }
  }
  if (!finite) *packing->damaged = true;
}

static void pack_tile(const void *task, int index) {
  switch (((const Packing *)task)->matrix->type) {
#define AS_PACK(name, ...)                                                                         \
  case name: return pack_tile_of(name, task, index);
    BUILT_TYPES(AS_PACK)
  case F32: return pack_tile_of(F32, task, index);
  case F16: return pack_tile_of(F16, task, index);
  case BF16: return pack_tile_of(BF16, task, index);
  }
}

EXPORT int tile_bytes(int type, int columns) {
  Format format = format_of(type);
  if (!format.low_bits) return columns * TILE_ROWS * float_bytes(type);
  return columns / (group_blocks(format) * BLOCK_COLUMNS) * group_bytes(format);
}

// Fills `rows` rows from `first_row`, the first of a tile, with rows `order` of `source`.
// Says whether all that they hold is finite.
EXPORT bool pack_rows(Pool *pool, const Matrix *matrix, int first_row, int rows,
                      const uint8_t *source, int row_bytes, const int32_t *order) {
  atomic_bool damaged = false;
  Packing packing = {matrix, source, order, row_bytes, first_row, rows, &damaged};
  in_parallel(pool, tile_count(rows), pack_tile, &packing);
  return !damaged;
}

// One row in floats, so that a table that is also the output head is stored once.
EXPORT void read_row(const Matrix *matrix, int row, float *to) {
  Format format = format_of(matrix->type);
  const uint8_t *from = matrix->tiles + row / TILE_ROWS * matrix->tile_bytes;
  int vector = row % TILE_ROWS / LANES, lane = row % LANES;
  if (!format.low_bits) {
    int size = float_bytes(matrix->type);
    for (int64_t i = 0; i < matrix->columns; i++) {
      to[i] = load_as_floats(matrix->type, from + (i * TILE_ROWS + vector * LANES) * size)[lane];
    }
    return;
  }
  int blocks = group_blocks(format);
  for (float *end = to + matrix->columns; to < end; from += group_bytes(format)) {
    Scales scales;
    read_scales(format, from, vector, &scales);
    for (int b = 0; b < blocks; b++) {
      Words codes[BLOCK_WORDS];
      read_codes(format, from + scales_bytes(format) + b * block_bytes(format), vector, codes);
      for (int half = 0; half < 2; half++) {
        float scale = scales.scale[lane], min = scales.min[lane];
        if (format.sub.count) {
          int part = (2 * b + half) * format.sub.count / MAX_SUB_SCALES;
          scale *= scales.sub_scales[part][lane], min *= scales.sub_mins[part][lane];
        }
        for (int i = 16 * half; i < 16 * (half + 1); i++) {
          uint8_t byte = codes[i / 4][lane] >> i % 4 * 8;
          *to++ = scale * (BYTE_BIAS ? byte : (int8_t)byte) + min;
        }
      }
    }
  }
}
