// One tile of quantized weights times some tokens. A block's codes are unpacked once, and stay in
// registers while the tokens go by.

typedef Ints TileDots[TILE_VECTORS];

// The part of a block that is in registers.
typedef struct {
  // The block's place in its group of inputs, and the first of the vectors of rows.
  int b, first_vector;
  Words codes[HELD_VECTORS][BLOCK_WORDS];
  Ints factors[HELD_VECTORS][2];
  Floats scale[HELD_VECTORS], min[HELD_VECTORS];
} Slice;

// The partial sums of some words. They advance together, or each would wait for its last step.
INLINE void dot_words(Format format, const Slice *slice, int first, int words,
                      const InputGroup *inputs, int tokens, Ints partials[][HELD_VECTORS]) {
  int bits = code_bits(format), start = slice->b * BLOCK_COLUMNS;
#ifdef PAIRS_TOKENS
  if (tokens == 2) {
    UNROLLED(v, HELD_VECTORS) {
      dot_two_tokens(slice->codes[v] + first, words, inputs[0].codes + start + 4 * first,
                     inputs[1].codes + start + 4 * first, &partials[0][v], &partials[1][v]);
    }
    return;
  }
#endif
  UNROLLED(i, words) {
    UNROLLED(t, tokens) {
      UNROLLED(v, HELD_VECTORS) {
        Words codes = slice->codes[v][first + i];
        partials[t][v] =
            i ? add_dot(partials[t][v], codes, inputs[t].codes + start, first + i, bits)
              : dot(codes, inputs[t].codes + start, first, bits);
      }
    }
  }
}

// A type with sub-scales adds to the integers `dots`, and any other to `sums`.
INLINE void multiply_slice(Format format, const Slice *slice, const InputGroup *inputs, int tokens,
                           TileDots *restrict dots, TileSums *restrict sums) {
  int scaled_words = format.sub.count == 16 ? BLOCK_WORDS / 2 : BLOCK_WORDS;
  int words = MIN(scaled_words, partial_words(code_bits(format)));
  Ints partials[DOT_TOKENS][HELD_VECTORS], totals[DOT_TOKENS][HELD_VECTORS] = {{{0}}};
  UNROLLED(run, BLOCK_WORDS / words) {
    dot_words(format, slice, run * words, words, inputs, tokens, partials);
    UNROLLED(t, tokens) {
      UNROLLED(v, HELD_VECTORS) {
        if (format.sub.count) {
          Ints factor = slice->factors[v][run * words / scaled_words];
          dots[t][slice->first_vector + v] += widen_times(partials[t][v], factor);
        } else {
          totals[t][v] += widen(partials[t][v]);
        }
      }
    }
  }
  if (format.sub.count) return;
  UNROLLED(t, tokens) {
    UNROLLED(v, HELD_VECTORS) {
      Floats *to = &sums[t][slice->first_vector + v], sum = *to;
      if (format.has_min || format.zero) {
        sum = multiply_add(slice->min[v], splat(inputs[t].sums[slice->b]), sum);
      }
      *to =
          multiply_add(to_floats(totals[t][v]), slice->scale[v] * inputs[t].scales[slice->b], sum);
    }
  }
}

INLINE void multiply_block(Format format, const uint8_t *block, int b, const Scales *scales,
                           const InputGroup *inputs, int tokens, TileDots *restrict dots,
                           TileSums *restrict sums) {
  int parts = format.sub.count / GROUP_BLOCKS;
  for (int first = 0; first < TILE_VECTORS; first += HELD_VECTORS) {
    int share_bytes = block_bytes(format) * HELD_VECTORS / TILE_VECTORS;
    prefetch(block + PREFETCH_BYTES + first / HELD_VECTORS * share_bytes, share_bytes);
    Slice slice;
    slice.b = b, slice.first_vector = first;
    UNROLLED(v, HELD_VECTORS) {
      const Scales *own = scales + first + v;
      read_codes(format, block, first + v, slice.codes[v]);
      slice.scale[v] = own->scale, slice.min[v] = own->min;
      UNROLLED(part, parts) slice.factors[v][part] = as_factor(own->sub_scales[b * parts + part]);
    }
    int t = 0;
    for (; t + DOT_TOKENS <= tokens; t += DOT_TOKENS) {
      multiply_slice(format, &slice, inputs + t, DOT_TOKENS, dots + t, sums + t);
    }
    if (DOT_TOKENS > 2 && t + 2 <= tokens)
      multiply_slice(format, &slice, inputs + t, 2, dots + t, sums + t), t += 2;
    if (DOT_TOKENS > 1 && t < tokens)
      multiply_slice(format, &slice, inputs + t, 1, dots + t, sums + t);
  }
}

// Scales a group's integer sums into `sums`, with the mins' part, and clears them.
INLINE void finish_group(Format format, const Scales *scales, const InputGroup *inputs, int tokens,
                         TileDots *restrict dots, TileSums *restrict sums) {
  for (int v = 0; v < TILE_VECTORS; v++) {
    Words pairs[MAX_SUB_SCALES / 2];
    const Words *sub_mins = (const Words *)scales[v].sub_mins;
    UNROLLED(i, format.sub.count / 2)
      pairs[i] = (sub_mins[2 * i] & 0xffff) | sub_mins[2 * i + 1] << 16;
    for (int t = 0; t < tokens; t++) {
      const int16_t *code_sums = format.sub.count == 16 ? inputs[t].half_sums : inputs[t].code_sums;
      Ints mins = {0};
      UNROLLED(i, format.sub.count / 2)
        mins = add_half_products(mins, pairs[i], read_word(code_sums + 2 * i));
      Floats sum = to_floats(dots[t][v]) * scales[v].scale;
      sum = multiply_add(to_floats(mins), scales[v].min, sum);
      sums[t][v] = multiply_add(sum, splat(inputs[t].scales[0]), sums[t][v]);
      dots[t][v] = (Ints){0};
    }
  }
}

// `inputs` is `[group][token]`, with `stride` tokens to a group.
INLINE void multiply_groups(Format format, const uint8_t *tile, int columns,
                            const InputGroup *inputs, int64_t stride, int tokens,
                            TileDots *restrict dots, TileSums *restrict sums) {
  for (int t = 0; format.sub.count && t < tokens; t++)
    UNROLLED(v, TILE_VECTORS) dots[t][v] = (Ints){0};
  for (int b = 0; b < columns / BLOCK_COLUMNS; b += group_blocks(format)) {
    const InputGroup *own = inputs + b / GROUP_BLOCKS * stride;
    Scales scales[TILE_VECTORS];
    prefetch(tile + PREFETCH_BYTES, scales_bytes(format));
    for (int v = 0; v < TILE_VECTORS; v++) read_scales(format, tile, v, scales + v);
    tile += scales_bytes(format);
#ifdef AMX_TOKENS
    if (format.sub.count && tokens >= AMX_TOKENS && may_use_amx) {
      ScaledCodes codes[TILE_VECTORS];
      for (int i = 0; i < GROUP_BLOCKS; i++, tile += block_bytes(format)) {
        prefetch(tile + group_bytes(format), block_bytes(format));
        UNROLLED(v, TILE_VECTORS) scale_codes(format, tile, i, v, scales + v, codes + v);
      }
      if (!b) start_amx();
      multiply_scaled_codes(codes, own, tokens, dots);
      if (b + GROUP_BLOCKS == columns / BLOCK_COLUMNS) _tile_release();
      finish_group(format, scales, own, tokens, dots, sums);
      continue;
    }
#endif
    for (int i = 0; i < group_blocks(format); i++, tile += block_bytes(format)) {
      int place = format.sub.count ? i : b % GROUP_BLOCKS;
      multiply_block(format, tile, place, scales, own, tokens, dots, sums);
    }
    if (format.sub.count) finish_group(format, scales, own, tokens, dots, sums);
  }
}

// A function for each type, with a copy for one token, which needs no loop over them.
#define AS_FUNCTION(name, ...)                                                                     \
  static __attribute__((noinline)) void multiply_##name(const uint8_t *tile, int columns,          \
                                                        const InputGroup *inputs, int stride,      \
                                                        int tokens, TileSums *restrict sums) {     \
    TileDots dots[MAX_RUN_TOKENS];                                                                 \
    if (tokens == 1)                                                                               \
      multiply_groups(format_of(name), tile, columns, inputs, stride, 1, dots, sums);              \
    else                                                                                           \
      multiply_groups(format_of(name), tile, columns, inputs, stride, tokens, dots, sums);         \
  }
BUILT_TYPES(AS_FUNCTION)

// Adds to `sums`.
static void multiply_quantized(int type, const uint8_t *tile, int columns, const InputGroup *inputs,
                               int stride, int tokens, TileSums *restrict sums) {
  switch (type) {
#define AS_PRODUCT(name, ...)                                                                      \
  case name: return multiply_##name(tile, columns, inputs, stride, tokens, sums);
    BUILT_TYPES(AS_PRODUCT)
  }
}
