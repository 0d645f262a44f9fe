// Rounds the inputs of quantized products to 8 bits.

// Eight blocks of one token's inputs, or as many as are left at the end of its row.
typedef struct {
  int8_t codes[GROUP_COLUMNS];
  // Of each block: its scale, and the sum of its rounded inputs.
  float scales[GROUP_BLOCKS], sums[GROUP_BLOCKS];
  // The sums of the codes, for each 32 and for each 16.
  int16_t code_sums[GROUP_BLOCKS], half_sums[2 * GROUP_BLOCKS];
  uint8_t to_whole_lines[16];
} InputGroup;

INLINE float largest_size(const float *values, int count) {
  Floats sizes = {0};
  for (int i = 0; i < count; i += LANES) {
    sizes = larger(sizes, (Floats)((Words)load(values + i) & 0x7fffffff));
  }
  return largest_lane(sizes);
}

// With `one_scale` all blocks share the largest's scale, so that a group can be summed in integers.
static void round_group(const float *from, int blocks, bool one_scale, InputGroup *to) {
  enum { VECTORS = BLOCK_COLUMNS / LANES };
  float shared = one_scale ? largest_size(from, blocks * BLOCK_COLUMNS) : 0, total = 0;
  for (int b = 0; b < blocks; b++, from += BLOCK_COLUMNS) {
    float largest = one_scale ? shared : largest_size(from, BLOCK_COLUMNS);
    float inverse = largest > 1e-30f ? 127 / largest : 0;
    Floats sums[2] = {{0}, {0}};
    UNROLLED(i, VECTORS) {
      Floats shifted = multiply_add(load(from + i * LANES), splat(inverse), splat(ROUNDER));
      store_low_bytes(to->codes + b * BLOCK_COLUMNS + i * LANES, (Words)shifted);
      sums[2 * i / VECTORS] += shifted - ROUNDER;
    }
    float halves[] = {sum_of_lanes(sums[0]), sum_of_lanes(sums[1])};
    UNROLLED(i, 2) to->half_sums[2 * b + i] = read_word(&(float){halves[i] + ROUNDER});
    to->code_sums[b] = to->half_sums[2 * b] + to->half_sums[2 * b + 1];
    to->scales[b] = largest * (1 / 127.0f);
    to->sums[b] = to->scales[b] * (halves[0] + halves[1]);
    total += to->sums[b];
  }
  // The codes cannot hold a NaN, so the first scale passes it on.
  to->scales[0] += 0 * total;
}
