// How a matrix lies in memory. Its rows are interleaved in tiles of 32, so that a vector's lane is
// a row and no sum crosses lanes. A tile of floats is `[column][row]`. A tile of any quantized type
// is a run of groups, each of one block of 32 columns, or of eight where there are sub-scales:
//
//   f16   scale[row], then min[row] if the type has one
//   u32   [word][row]          the sub-scales and then the sub-mins, as one string of bits
//   u32   [block][plane][row]  the codes: a plane for each bit, the low bits' planes first
//
// A weight is `scale * sub_scale * (code - zero) + min * sub_min`. This takes the bytes that the
// file does, and one kernel reads it all.
#pragma once

#define TILE_ROWS 32
#define TILE_VECTORS (TILE_ROWS / LANES)
#define BLOCK_COLUMNS 32
// A word holds a byte for each of four neighbouring columns.
#define BLOCK_WORDS (BLOCK_COLUMNS / 4)
#define GROUP_BLOCKS 8
#define GROUP_COLUMNS (GROUP_BLOCKS * BLOCK_COLUMNS)
#define PLANE_BYTES (4 * TILE_ROWS)
#define MAX_SUB_SCALES 16

// Values of `enum ggml_type`.
enum { F32 = 0, F16 = 1, I8 = 24, BF16 = 30 };
// No file has this type. Its tiles are those of bounded.c.
enum { BOUNDED = -1 };

// clang-format off
#define QUANTIZED_TYPES(TYPE) \
  TYPE(Q4_0,    2, .low_bits = 4, .zero = 8) \
  TYPE(Q4_1,    3, .low_bits = 4, .has_min = true) \
  TYPE(Q5_0,    6, .low_bits = 4, .high_bits = 1, .zero = 16) \
  TYPE(Q5_1,    7, .low_bits = 4, .high_bits = 1, .has_min = true) \
  TYPE(Q8_0,    8, .low_bits = 8, .zero = BYTE_BIAS) \
  TYPE(Q2_K,   10, .low_bits = 2, .has_min = true, .sub = {16, 4, 0}) \
  TYPE(Q3_K,   11, .low_bits = 2, .high_bits = 1, .zero = 4, .sub = {16, 6, 32}) \
  TYPE(Q4_K,   12, .low_bits = 4, .has_min = true, .sub = {8, 6, 0}) \
  TYPE(Q5_K,   13, .low_bits = 4, .high_bits = 1, .has_min = true, .sub = {8, 6, 0}) \
  TYPE(Q6_K,   14, .low_bits = 4, .high_bits = 2, .zero = 32, .sub = {16, 8, 128}) \
  TYPE(IQ4_NL, 20, .low_bits = 4, .indexed = true, .zero = BYTE_BIAS) \
  TYPE(IQ4_XS, 23, .low_bits = 4, .indexed = true, .zero = BYTE_BIAS, .sub = {8, 6, 32})
// clang-format on

#define AS_ENUM(name, id, ...) name = id,
enum { QUANTIZED_TYPES(AS_ENUM) };

// A sample build is enough to time a vector path, and takes a fraction of the time to compile.
#ifdef SAMPLE_BUILD
#define IS_SAMPLE true
#define BUILT_TYPES(TYPE) TYPE(Q4_K)
#else
#define IS_SAMPLE false
#define BUILT_TYPES QUANTIZED_TYPES
#endif

typedef struct {
  int low_bits, high_bits, zero;
  bool has_min;
  // Codes are places in IQ4_LEVELS.
  bool indexed;
  // The sub-scales of a group.
  struct {
    int count, bits, zero;
  } sub;
} Format;

// Float types have no bits.
INLINE Format format_of(int type) {
#define AS_FORMAT(name, id, ...)                                                                   \
  if (type == name) return (Format){__VA_ARGS__};
  QUANTIZED_TYPES(AS_FORMAT)
  return (Format){0};
}

#define LEVEL(value) (uint8_t)(value + BYTE_BIAS)
// The IQ4 types' values, as ggml defines them.
static const uint8_t IQ4_LEVELS[16] = {LEVEL(-127), LEVEL(-104), LEVEL(-83), LEVEL(-65),
                                       LEVEL(-49),  LEVEL(-35),  LEVEL(-22), LEVEL(-10),
                                       LEVEL(1),    LEVEL(13),   LEVEL(25),  LEVEL(38),
                                       LEVEL(53),   LEVEL(69),   LEVEL(89),  LEVEL(113)};

INLINE int float_bytes(int type) { return type == F32 ? 4 : 2; }

INLINE int group_blocks(Format format) { return format.sub.count ? GROUP_BLOCKS : 1; }

INLINE int block_bytes(Format format) { return (format.low_bits + format.high_bits) * PLANE_BYTES; }

INLINE int code_bits(Format format) {
  return format.indexed ? 8 : format.low_bits + format.high_bits;
}

INLINE int halves_bytes(Format format) { return (1 + format.has_min) * 2 * TILE_ROWS; }

INLINE int sub_scale_words(Format format) {
  return ((1 + format.has_min) * format.sub.count * format.sub.bits + 31) / 32;
}

INLINE int scales_bytes(Format format) {
  return halves_bytes(format) + sub_scale_words(format) * PLANE_BYTES;
}

INLINE int group_bytes(Format format) {
  return scales_bytes(format) + group_blocks(format) * block_bytes(format);
}

INLINE int tile_count(int rows) { return (rows + TILE_ROWS - 1) / TILE_ROWS; }

typedef struct {
  uint8_t *tiles;
  int64_t type, rows, columns, tile_bytes;
  // May be null.
  const float *bias;
} Matrix;

// Word `index` of a block's codes, from `bits` planes: a plane's bytes each hold 8 / `bits` codes.
INLINE Words read_bits(const uint8_t *planes, int bits, int index, int to_bit) {
  Words plane = (Words)load(planes + index % bits * PLANE_BYTES);
  int shift = index / bits * bits - to_bit;
  plane = shift < 0 ? plane << -shift : plane >> shift;
  return plane & (((1u << bits) - 1) * 0x01010101u << to_bit);
}

// The codes of one vector of rows, a byte each.
INLINE void read_codes(Format format, const uint8_t *block, int vector, Words codes[BLOCK_WORDS]) {
  const uint8_t *low = block + vector * sizeof(Words), *high = low + format.low_bits * PLANE_BYTES;
  UNROLLED(i, BLOCK_WORDS) {
    codes[i] = read_bits(low, format.low_bits, i, 0);
    if (format.high_bits) codes[i] |= read_bits(high, format.high_bits, i, format.low_bits);
    if (format.indexed) codes[i] = look_up(IQ4_LEVELS, codes[i]);
  }
}

INLINE Ints read_sub_scale(Format format, const uint8_t *words, int index) {
  int bits = format.sub.bits, word = index * bits / 32, shift = index * bits % 32;
  Words field = (Words)load(words + word * PLANE_BYTES) >> shift;
  if (shift + bits > 32) field |= (Words)load(words + (word + 1) * PLANE_BYTES) << (32 - shift);
  return (Ints)(field & ((1u << bits) - 1)) - format.sub.zero;
}

// Of one vector of rows. A weight is `scale * sub_scale * code + min * sub_min`: where a type has a
// zero instead of a min, its sub-mins are its sub-scales.
typedef struct {
  Floats scale, min;
  Ints sub_scales[MAX_SUB_SCALES], sub_mins[MAX_SUB_SCALES];
} Scales;

INLINE void read_scales(Format format, const uint8_t *group, int vector, Scales *to) {
  const uint8_t *halves = group + vector * LANES * 2;
  const uint8_t *words = group + halves_bytes(format) + vector * sizeof(Words);
  to->scale = load_f16(halves);
  to->min = format.has_min ? load_f16(halves + 2 * TILE_ROWS) : to->scale * (float)-format.zero;
  UNROLLED(i, format.sub.count) {
    to->sub_scales[i] = read_sub_scale(format, words, i);
    to->sub_mins[i] = read_sub_scale(format, words, format.has_min * format.sub.count + i);
  }
}

INLINE Floats load_as_floats(int type, const uint8_t *from) {
  if (type == F16) return load_f16(from);
  return type == BF16 ? load_bf16(from) : load(from);
}
