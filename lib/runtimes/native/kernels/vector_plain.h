// Plain C, one lane wide: the reference for the vector paths.
#define VECTOR_PATH "plain"
// How many vectors of rows keep a block's codes in registers together.
#define HELD_VECTORS 1
// How many tokens go by those codes together.
#define DOT_TOKENS 1
// How many tokens keep a tile's float sums in registers together.
#define HELD_TOKENS 3
// Added to 8-bit weights, where the dot product takes them unsigned.
#define BYTE_BIAS 0

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return (Floats){fmaf(a[0], b[0], c[0])};
}

// A NaN in `b` is kept.
INLINE Floats larger(Floats a, Floats b) { return a[0] > b[0] ? a : b; }

INLINE float sum_of_lanes(Floats values) { return values[0]; }

INLINE float largest_lane(Floats values) { return values[0]; }

INLINE Floats load_f16(const void *from) {
  uint16_t half;
  memcpy(&half, from, sizeof half);
  int exponent = half >> 10 & 31, fraction = half & 1023;
  float size = exponent == 31 ? (fraction ? NAN : INFINITY)
               : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                              : ldexpf(fraction, -24);
  return (Floats){half >> 15 ? -size : size};
}

// Takes values that f16 can hold.
INLINE void store_f16(void *to, Floats values) {
  float size = fabsf(values[0]);
  int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
  uint16_t half =
      isnan(size) ? 0x7e00 : ((exponent + 14) << 10) + lrintf(ldexpf(size, 10 - exponent));
  if (signbit(values[0])) half |= 0x8000;
  memcpy(to, &half, sizeof half);
}

INLINE Floats load_bf16(const void *from) {
  uint16_t half;
  memcpy(&half, from, sizeof half);
  return (Floats)(Words){(uint32_t)half << 16};
}

INLINE void store_low_bytes(int8_t *to, Words values) { *to = (int8_t)values[0]; }

// Replaces each byte, which is below 16, with that entry of the table.
INLINE Words look_up(const uint8_t table[16], Words indices) {
  uint32_t word = 0;
  for (int bit = 0; bit < 32; bit += 8) word |= (uint32_t)table[indices[0] >> bit & 15] << bit;
  return (Words){word};
}

// In each lane: the four bytes of `codes`, each of `bits` bits, times word `index` of `inputs`. The
// result is a partial sum, which may be two 16-bit sums to a lane.
INLINE Ints dot(Words codes, const int8_t *inputs, int index, int bits) {
  (void)bits;
  int32_t sum = 0;
  for (int i = 0; i < 4; i++) sum += (int8_t)(codes[0] >> i * 8) * inputs[4 * index + i];
  return (Ints){sum};
}

INLINE Ints add_dot(Ints partial, Words codes, const int8_t *inputs, int index, int bits) {
  return partial + dot(codes, inputs, index, bits);
}

// Added to the inputs of `add_products`, where it takes them unsigned.
#define INPUT_BIAS 0

// Adds to each lane its four signed bytes of `weights` times the four bytes of `inputs`. A lane may
// be two 16-bit sums that wrap, of the first two products and of the last two.
INLINE Ints add_products(Ints sums, Words weights, uint32_t inputs) {
  for (int bit = 0; bit < 32; bit += 8) {
    sums[0] += (int8_t)(weights[0] >> bit) * (int8_t)(inputs >> bit);
  }
  return sums;
}
