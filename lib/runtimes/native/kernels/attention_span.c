// A few queries attend to one span of the cache. Spans start at fixed positions, and a query's
// result for one depends on nothing else. So it is the same in any batch, and on any thread.

#define SPAN_PAGES 8
#define SPAN_TOKENS (SPAN_PAGES * PAGE_TOKENS)
// How many pages' values are summed as integers.
#define SUMMED_PAGES 2
#define NO_SCORE -1e30f

// A query's softmax over some positions, in powers of 2. It takes `partial_size()` floats.
typedef struct {
  float largest, total;
  _Alignas(LINE_BYTES) float sums[];
} Partial;

INLINE int partial_size(int head_width) {
  return sizeof(Partial) / sizeof(float) + tile_count(head_width) * TILE_ROWS;
}

EXPORT int partial_floats(int head_width) { return partial_size(head_width); }

INLINE Partial *partial_at(float *partials, int64_t index, int head_width) {
  return (Partial *)(partials + index * partial_size(head_width));
}

// Up to HELD_QUERIES queries, in the order of their positions.
typedef struct {
  int count;
  // `[word][HELD_QUERIES]`
  const uint32_t *words;
  const float *scales;
  const int32_t *positions;
} Queries;

// One head's pages from `first` below `end`, which count from the span's start.
typedef struct {
  int start, first, end, head_width, window_tokens;
  // Those of the next span follow, so that they can be fetched early.
  HeadPage pages[2 * SPAN_PAGES];
  // The inverses of the values' scales, and zeros past the sequence's end.
  _Alignas(LINE_BYTES) float inverses[SPAN_TOKENS];
} Span;

// Exactly 1 at 0 and exactly 0 under -127, and it keeps a NaN. With 4 terms it is within 6e-5.
INLINE Floats power_of_two(Floats x, int terms) {
  static const float taylor[] = {1,
                                 0.693147181f,
                                 0.240226507f,
                                 5.55041087e-2f,
                                 9.61812911e-3f,
                                 1.33335581e-3f,
                                 1.54035304e-4f};
  x = larger(splat(-127), x);
  Floats shifted = x + (ROUNDER + 127), rest = x - (shifted - (ROUNDER + 127));
  Floats series = splat(taylor[terms]);
  UNROLLED(i, terms) series = multiply_add(series, rest, splat(taylor[terms - 1 - i]));
  return series * (Floats)((Words)shifted << 23);
}

typedef Ints HeldSums[HELD_QUERIES][2];

// Adds two vectors of a tile's rows of words, times each query's inputs. F32 sums are floats' bits.
INLINE void multiply_words(int type, int count, const uint8_t *tile, const uint8_t *upcoming,
                           int words, int vector, const uint32_t *inputs, int word_stride,
                           int query_stride, HeldSums sums) {
  int row_bytes = word_row_bytes(type), vector_bytes = row_bytes / TILE_VECTORS;
  tile += vector * vector_bytes, upcoming += vector * vector_bytes;
  for (const uint8_t *end = tile + words * row_bytes; tile < end;) {
    Words row[2];
    UNROLLED(v, 2) {
      int at = v * vector_bytes;
      if (at % LINE_BYTES == 0) __builtin_prefetch(upcoming + at, 0, 2);
      row[v] = type == I8 ? load_byte_pairs(tile + at) : (Words)load(tile + at);
    }
    UNROLLED(q, count) {
      uint32_t input = read_word(inputs + q * query_stride);
      UNROLLED(v, 2) {
        sums[q][v] = type != F32 ? add_half_products(sums[q][v], row[v], input)
                                 : (Ints)multiply_add((Floats)row[v], (Floats)((Words){0} + input),
                                                      (Floats)sums[q][v]);
      }
    }
    tile += row_bytes, upcoming += row_bytes, inputs += word_stride;
  }
}

// A value's scale is put into its score, so that the largest weight can fill its integer.
INLINE void score_page_of(int type, int count, const Span *span, int p, const Queries *queries,
                          float *restrict scores) {
  HeadPage page = span->pages[p];
  int words = word_count(type, span->head_width);
  for (int first = 0; first < TILE_VECTORS; first += 2) {
    HeldSums sums;
    UNROLLED(q, count)
      UNROLLED(v, 2) sums[q][v] = (Ints){0};
    multiply_words(type, count, page.keys, page.values, words, first, queries->words, HELD_QUERIES,
                   1, sums);
    UNROLLED(q, count) {
      UNROLLED(v, 2) {
        int at = (first + v) * LANES;
        Floats scale = splat(queries->scales[q]);
        store(scores + q * SPAN_TOKENS + at,
              type == F32 ? (Floats)sums[q][v] * scale
                          : multiply_add(to_floats(sums[q][v]), load(page.key_scales + at) * scale,
                                         load(page.value_logs + at)));
      }
    }
  }
}

// Hides the scores that lie outside `from` up to `to`, and gives the largest.
INLINE float mask_scores(float *scores, int first, int end, int from, int to) {
  for (int i = first; i < MIN(from, end); i++) scores[i] = -INFINITY;
  for (int i = MAX(to, first); i < end; i++) scores[i] = -INFINITY;
  Floats most[2] = {splat(NO_SCORE), splat(NO_SCORE)};
  for (int i = first; i < end; i += 2 * LANES) {
    UNROLLED(v, 2) most[v] = larger(load(scores + i + v * LANES), most[v]);
  }
  return largest_lane(larger(most[0], most[1]));
}

// Replaces each page's scores with words of weights. Gives the weights' total.
INLINE float weigh_scores(int type, float *scores, int first, int end, float largest,
                          const float *inverses) {
  Floats totals[2] = {{0}, {0}};
  for (int page = first; page < end; page += PAGE_TOKENS) {
    UNROLLED(v, TILE_VECTORS / 2) {
      Words codes[2];
      UNROLLED(half, 2) {
        int at = page + half * PAGE_TOKENS / 2 + v * LANES;
        Floats weights = power_of_two(load(scores + at) - largest, type == F32 ? 6 : 4);
        if (type == F32)
          store(scores + at, weights), totals[half] += weights;
        else
          totals[half] = multiply_add(weights, load(inverses + at), totals[half]);
        codes[half] = (Words)multiply_add(weights, splat(LARGEST_WEIGHT), splat(ROUNDER));
      }
      if (type != F32)
        store(scores + page + v * LANES, (Floats)((codes[0] & 0xffff) | codes[1] << 16));
    }
  }
  return sum_of_lanes(totals[0] + totals[1]) * (type == F32 ? 1 : LARGEST_WEIGHT);
}

// Adds one tile of the values of some pages to the partials. `filled` counts the span's positions.
INLINE void sum_values_of(int type, int count, const Span *span, int first_page, int end_page,
                          int filled, int tile, const float *weights, float *partials) {
  int width = span->head_width;
  for (int first = 0; first < TILE_VECTORS; first += 2) {
    HeldSums sums;
    UNROLLED(q, count)
      UNROLLED(v, 2) sums[q][v] = (Ints){0};
    for (int p = first_page, at = tile * value_tile_bytes(type); p < end_page; p++) {
      // What an earlier sequence left past the end may be NaN, unless it is integers.
      int words = type == F32 ? MIN(PAGE_TOKENS, filled - p * PAGE_TOKENS) : PAGE_TOKENS / 2;
      multiply_words(type, count, span->pages[p].values + at, span->pages[p + SPAN_PAGES].keys + at,
                     words, first, (const uint32_t *)weights + p * PAGE_TOKENS, 1, SPAN_TOKENS,
                     sums);
    }
    UNROLLED(q, count) {
      float *to = partial_at(partials, q, width)->sums + tile * TILE_ROWS + first * LANES;
      UNROLLED(v, 2) {
        Floats sum = type == F32 ? (Floats)sums[q][v] : to_floats(sums[q][v]);
        store(to + v * LANES, load(to + v * LANES) + sum);
      }
    }
  }
}

// Calls a copy of a function that is compiled for a type, and for a count rounded up to a power
// of 2.
#define FOR_COUNT(function, type, count, ...)                                                      \
  (count == 1                        ? function(type, 1, __VA_ARGS__)                              \
   : count == 2                      ? function(type, 2, __VA_ARGS__)                              \
   : count <= 4 || HELD_QUERIES == 4 ? function(type, 4, __VA_ARGS__)                              \
                                     : function(type, HELD_QUERIES, __VA_ARGS__))
#define FOR_TYPE(function, type, ...)                                                              \
  (type == F32   ? FOR_COUNT(function, F32, __VA_ARGS__)                                           \
   : type == F16 ? FOR_COUNT(function, F16, __VA_ARGS__)                                           \
                 : FOR_COUNT(function, I8, __VA_ARGS__))

// These two stay apart from their caller, or GCC keeps their loops' counters in vector registers.
static __attribute__((noinline)) void score_page(int type, const Span *span, int p,
                                                 const Queries *queries, float *scores) {
  FOR_TYPE(score_page_of, type, queries->count, span, p, queries, scores);
}

static __attribute__((noinline)) void sum_values(int type, int count, const Span *span,
                                                 int first_page, int end_page, int filled, int tile,
                                                 const float *weights, float *partials) {
  FOR_TYPE(sum_values_of, type, count, span, first_page, end_page, filled, tile, weights, partials);
}

// Writes a partial for each query. It needs room for HELD_QUERIES of them.
static void attend_span(int type, const Span *span, const Queries *queries, float *partials) {
  int count = queries->count, width = span->head_width;
  int room = count <= 2 ? count : count <= 4 ? 4 : HELD_QUERIES;
  int filled = queries->positions[count - 1] + 1 - span->start;
  int seen_from = queries->positions[0] + 1 - span->window_tokens - span->start;
  int first = MAX(0, seen_from) / PAGE_TOKENS, end = MIN(span->end, tile_count(MAX(0, filled)));
  int from = first * PAGE_TOKENS, to = end * PAGE_TOKENS;
  _Alignas(LINE_BYTES) float scores[HELD_QUERIES][SPAN_TOKENS];
  memset(partials, 0, room * partial_size(width) * sizeof(float));

  for (int p = first; p < end; p++) score_page(type, span, p, queries, scores[0] + p * PAGE_TOKENS);
  for (int q = 0; q < count; q++) {
    int seen = queries->positions[q] + 1 - span->start;
    partial_at(partials, q, width)->largest =
        mask_scores(scores[q], from, to, seen - span->window_tokens, seen);
  }
  for (int q = 0; q < count; q++) {
    Partial *own = partial_at(partials, q, width);
    own->total = type == F32 ? weigh_scores(F32, scores[q], from, to, own->largest, 0)
                             : weigh_scores(F16, scores[q], from, to, own->largest, span->inverses);
  }
  memset(scores + count, 0, (room - count) * sizeof scores[0]);
  for (int p = first / SUMMED_PAGES * SUMMED_PAGES; p < end; p += SUMMED_PAGES) {
    for (int tile = 0; tile < tile_count(width); tile++) {
      sum_values(type, count, span, MAX(p, first), MIN(p + SUMMED_PAGES, end), filled, tile,
                 scores[0], partials);
    }
  }
}

// A query's partials must be merged in the order of their spans.
INLINE void merge_partial(Partial *into, const Partial *from, int head_width) {
  bool grows = from->largest > into->largest;
  float shrink = power_of_two(splat(-fabsf(from->largest - into->largest)), 6)[0];
  float kept = grows ? shrink : 1, added = grows ? 1 : shrink;
  into->largest = grows ? from->largest : into->largest;
  into->total = into->total * kept + from->total * added;
  for (int i = 0; i < head_width; i += LANES) {
    store(into->sums + i,
          multiply_add(load(into->sums + i), splat(kept), load(from->sums + i) * added));
  }
}
