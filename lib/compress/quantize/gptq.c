// The rounding loop of GPTQ, for every grid. A lane is a row of the matrix, so nothing is summed
// across lanes. gptq.ts explains the method.
#include <stdlib.h>

#include "../../math/product.h"
#include "half.h"

enum { MOST_ROWS = 64, MOST_BLOCK = 128, SUPERBLOCK = 256, LEVELS = 16 };
// The inputs whose sums stay in registers together.
enum { HELD_INPUTS = LANES == 16 ? 8 : 4 };
// Once a stripe of inputs is rounded, one product passes its errors on to all earlier inputs.
enum { STRIPE = 256, CACHED_LINES = 64 };

// `Grid` of model/weights.ts.
typedef struct {
  int32_t bits, block_size, has_min, scale_bits, has_levels, levels[LEVELS];
} Grid;

// A grid in the terms of the search.
typedef struct {
  int size, has_min, has_levels, two_level;
  float low, high, scale_low, scale_high;
  // The share by which a scale must move to shift the outermost level by a fifth of a step.
  float spacing;
  float middles[LEVELS], rises[LEVELS];
} Lattice;

// A weight is level × scale − min. On a two-level grid both are whole multiples of a unit.
typedef struct {
  Floats scale, min;
} Fit;

static Lattice lattice_of(const Grid *grid) {
  int half = 1 << (grid->bits - 1), scales = 1 << grid->scale_bits;
  Lattice it = {
      .size = grid->block_size,
      .has_min = grid->has_min,
      .has_levels = grid->has_levels,
      .two_level = grid->scale_bits > 0,
      .spacing = 0.2f / half,
      .low = grid->has_min     ? 0
             : grid->bits == 8 ? -127
                               : -half,
      .high = grid->has_min ? 2 * half - 1 : half - 1,
      .scale_low = grid->has_min ? 0 : -scales / 2,
      .scale_high = grid->has_min ? scales - 1 : scales / 2 - 1,
  };
  if (!it.has_levels) return it;
  it.low = grid->levels[0], it.high = grid->levels[LEVELS - 1], it.spacing = 0.04f;
  for (int i = 1; i < LEVELS; i++) {
    it.rises[i] = grid->levels[i] - grid->levels[i - 1];
    it.middles[i] = grid->levels[i] - it.rises[i] / 2;
  }
  return it;
}

INLINE Floats reciprocal(Floats x) { return choose(x == 0, x, 1 / x); }

INLINE Floats storable(const Lattice *it, Floats x, Floats unit) {
  if (!it->two_level) return to_half(x);
  return unit * clamp(nearest(x * reciprocal(unit)), it->scale_low, it->scale_high);
}

INLINE Floats level_near(const Lattice *it, Floats x, const int has_levels) {
  if (!has_levels) return nearest(clamp(x, it->low, it->high));
  Floats sums[3] = {splat(it->low)};
  UNROLLED
    for (int i = 1; i < LEVELS; i++) {
      sums[i % 3] += (Floats)((x > it->middles[i]) & (Ints)splat(it->rises[i]));
    }
  return sums[0] + sums[1] + sums[2];
}

INLINE Floats code_near(const Lattice *it, Floats x) {
  if (!it->has_levels) return level_near(it, x, 0);
  Ints code = (Ints){0} - LEVELS / 2;
  for (int i = 1; i < LEVELS; i++) code -= x > it->middles[i];
  return __builtin_convertvector(code, Floats);
}

// The search for one block's scale and min.
typedef struct {
  const Lattice *lattice;
  const Floats *targets;
  const float *costs;
  Fit unit, best;
  Floats least_loss;
} Search;

INLINE Floats loss_of(const Search *search, Fit fit, const int has_levels) {
  Floats inverse = reciprocal(fit.scale), sums[2] = {0};
  for (int i = 0; i < search->lattice->size; i += 2) {
    UNROLLED
      for (int k = 0; k < 2; k++) {
        Floats target = search->targets[i + k] + fit.min;
        Floats level = level_near(search->lattice, target * inverse, has_levels);
        Floats error = fused(-fit.scale, level, target);
        sums[k] = fused(search->costs[i + k] * error, error, sums[k]);
      }
  }
  return sums[0] + sums[1];
}

// Tries the storable fit that is nearest to this scale, with its levels about this centre.
static void try(Search *search, Floats scale, Floats centre) {
  const Lattice *it = search->lattice;
  Fit fit = {storable(it, scale, search->unit.scale)};
  if (it->has_min) fit.min = storable(it, fit.scale * it->high / 2 - centre, search->unit.min);
  Floats loss = it->has_levels ? loss_of(search, fit, 1) : loss_of(search, fit, 0);
  Ints better = loss < search->least_loss;
  search->least_loss = choose(better, loss, search->least_loss);
  search->best.scale = choose(better, fit.scale, search->best.scale);
  search->best.min = choose(better, fit.min, search->best.min);
}

// The fit that just spans the values. With no min, the largest in size gets the lowest level.
static Fit spanning(const Lattice *it, const Floats *values, int stride) {
  Floats low = {0}, high = {0};
  for (int i = 0; i < it->size; i++) {
    low = lesser(low, values[i * stride]), high = greater(high, values[i * stride]);
  }
  if (it->has_min) return (Fit){(high - low) / it->high, -low};
  return (Fit){choose(high > -low, high, low) / it->low};
}

// Clipping a few weights refines the others, and some fits suit these very values by chance.
static Fit best_fit(const Lattice *it, const Floats *targets, const float *costs, Fit unit) {
  Search search = {it, targets, costs, unit, .least_loss = splat(__builtin_inff())};
  Fit span = spanning(it, targets, 1);
  Floats centre = span.scale * it->high / 2 - span.min;
  if (it->has_min) {
    // Each end moves inwards by fifths of a step.
    for (int below = -2; below <= 4; below++) {
      for (int above = -2; above <= 4; above++) {
        try(&search, span.scale * (1 - 0.2f * (below + above) / it->high),
            centre + span.scale * 0.1f * (float)(below - above));
      }
    }
  } else if (it->has_levels) {
    // The levels are lopsided, so either end may suit the largest weight.
    for (int k = -3; k <= 4; k++) {
      try(&search, span.scale / (1 + k * it->spacing), centre);
      try(&search, span.scale * (it->low / it->high) / (1 + k * it->spacing), centre);
    }
  } else {
    for (int k = -7; k <= 8; k++) try(&search, span.scale / (1 + k * it->spacing), centre);
  }
  Fit found = search.best;
  Floats nudge = greater(magnitude(found.scale) * it->spacing / 3, magnitude(unit.scale));
  Floats shift = greater(found.scale / 12, unit.min);
  for (int k = -1; k <= 1; k++) {
    for (int side = -it->has_min; side <= it->has_min; side++) {
      if (!k && !side) continue;
      try(&search, found.scale + nudge * (float)k,
          found.scale * it->high / 2 - found.min + shift * (float)side);
    }
  }
  return search.best;
}

// The units of a superblock, which must be fixed before any of its blocks is rounded.
static Fit unit_of(const Lattice *it, const Floats *values, int stride) {
  Fit peak = {0};
  for (int at = 0; at < SUPERBLOCK; at += it->size) {
    Fit span = spanning(it, values + at * stride, stride);
    peak.scale = choose(magnitude(span.scale) > magnitude(peak.scale), span.scale, peak.scale);
    peak.min = greater(span.min, peak.min);
  }
  // On four levels the best fit always clips.
  float top = !it->has_min ? it->scale_low : it->high < 4 ? 1.15f * it->scale_high : it->scale_high;
  return (Fit){to_half(peak.scale / top), to_half(peak.min / top)};
}

// Where the lines of the stripe at input `start` lie in a packed coupling. Each earlier input has
// one.
INLINE size_t stripe_words(int start) {
  return (size_t)start * (start / STRIPE - 1) / 2 * line_words(STRIPE, CAN_ROUND);
}

int coupling_words(int columns) { return stripe_words(round_up(columns, STRIPE)); }

void pack_coupling(int32_t *counter, const float *coupling, int columns, float *packed) {
  for (int start; (start = STRIPE * next_task(counter)) < columns;) {
    const int depth = least(STRIPE, columns - start);
    for (size_t line = 0; line < (size_t)start; line++) {
      pack_line(coupling + line * columns + start, depth, CAN_ROUND,
                packed + stripe_words(start) + line * line_words(depth, CAN_ROUND));
    }
  }
}

// Adds to `work` before `start` what the errors of the stripe there ask of those inputs.
static void spread_feedback(const float *packed, int start, int depth, float *work, int lanes) {
  _Alignas(CACHE_LINE) float scratch[PACKING_FLOATS(STRIPE)], panels[MOST_ROWS * (STRIPE + LANES)];
  const size_t words = line_words(depth, CAN_ROUND);
  const Operand errors = {work + start * lanes, depth, lanes, lanes, 0, 1};
  for (int row = 0; row < lanes; row += PANEL)
    pack(&errors, row, CAN_ROUND, 1, panels + row * words, scratch);
  for (int top = 0; top < start; top += CACHED_LINES) {
    const float *lines = packed + stripe_words(start) + top * words;
    for (int row = 0; row < lanes; row += PANEL) {
      Target to = {work + top * lanes + row, lanes, CACHED_LINES, lanes - row, 1, 1, 0};
      multiply_panel(lines, panels + row * words, words, CAN_ROUND, to, (Ahead){0});
    }
  }
}

// Adds to the block at `first` what the errors of its stripe's later inputs ask of it.
static void gather_feedback(const float *coupling, int columns, int first, int size,
                            const Floats *errors, int vectors, Floats sums[][MOST_BLOCK]) {
  const int end = least(columns, round_up(first + size, STRIPE));
  for (int i = 0; i < size; i += HELD_INPUTS) {
    const float *rows = coupling + (size_t)(first + i) * columns;
    for (int v = 0; v < vectors; v += 2) {
      Floats tile[2][HELD_INPUTS] = {0};
      for (int k = first + size; k < end; k++) {
        Floats left = errors[k * vectors + v], right = errors[k * vectors + v + 1];
        HOLD(left);
        HOLD(right);
        UNROLLED
          for (int row = 0; row < HELD_INPUTS; row++) {
            Floats factor = splat(rows[(size_t)row * columns + k]);
            tile[0][row] = fused(factor, left, tile[0][row]);
            tile[1][row] = fused(factor, right, tile[1][row]);
          }
      }
      UNROLLED
        for (int row = 0; row < HELD_INPUTS; row++) {
          sums[v][i + row] += tile[0][row], sums[v + 1][i + row] += tile[1][row];
        }
    }
  }
}

// What the errors of a block's own later inputs ask of its input `i`.
INLINE Floats own_feedback(const float *coupling, int columns, int first, int i, int size,
                           const Floats *errors) {
  Floats sum = {0};
  if (!coupling) return sum;
  const float *row = coupling + (size_t)(first + i) * columns + first;
  for (int k = size - 1; k > i; k--) sum += row[k] * errors[k];
  return sum;
}

// Rounds the rows that `row_ids` lists, `task_rows` at a time, from the last input of `order` to
// the first. `costs` and `coupling` are in that order. That, its `packed` form and `errors` may be
// null. The last has a row for each listed one, which brings a shift to add to the weights and
// takes away weight − rounded. The results, from `codes` on, are those of the whole matrix. Gives 0
// if memory ran out.
int round_rows(int32_t *counter, const Grid *grid, const float *weights, int columns,
               const int32_t *row_ids, int rows, int task_rows, const int32_t *order,
               const float *coupling, const float *packed, const float *costs, float *errors,
               int8_t *codes, float *scales, float *mins, float *scale_units, float *min_units,
               float *row_losses) {
  const Lattice it = lattice_of(grid);
  const int size = it.size, superblocks = it.two_level ? columns / SUPERBLOCK : 0;
  const int vectors = (task_rows + 2 * LANES - 1) / (2 * LANES) * 2, lanes = vectors * LANES;
  // Both are [input][vector]. `natural` turns from weights into codes, and `work` from feedback
  // into errors.
  Floats *natural = aligned_alloc(64, sizeof(Floats) * vectors * 2 * (columns + superblocks));
  if (!natural) return 0;
  Floats *work = natural + vectors * columns;
  Fit *units = (Fit *)(work + vectors * columns);

  for (int top; (top = task_rows * next_task(counter)) < rows;) {
    const int count = rows - top < task_rows ? rows - top : task_rows;
    const int32_t *ids = row_ids + top;
    float *shifts = errors ? errors + (size_t)top * columns : NULL;
    if (count < lanes) memset(natural, 0, sizeof(Floats) * vectors * columns);
    for (int left = 0; left < columns; left += 16) {
      for (int row = 0; row < count; row++) {
        for (int i = left; i < left + 16; i++) {
          ((float *)natural)[i * lanes + row] = weights[(size_t)ids[row] * columns + i] +
                                                (shifts ? shifts[(size_t)row * columns + i] : 0);
        }
      }
    }
    for (int at = 0; at < superblocks * vectors; at++) {
      units[at] =
          unit_of(&it, natural + at / vectors * SUPERBLOCK * vectors + at % vectors, vectors);
    }

    memset(work, 0, sizeof(Floats) * vectors * columns);
    Floats losses[MOST_ROWS / LANES] = {0};
    for (int first = columns - size; first >= 0; first -= size) {
      Floats asked[MOST_ROWS / LANES][MOST_BLOCK];
      for (int v = 0; v < vectors; v++)
        for (int i = 0; i < size; i++) asked[v][i] = work[(first + i) * vectors + v];
      if (coupling) gather_feedback(coupling, columns, first, size, work, vectors, asked);
      const int block = order[first] / size, superblock = order[first] / SUPERBLOCK;
      for (int v = 0; v < vectors; v++) {
        // The scale is fitted to where the weights are heading, not to where they began.
        Floats targets[MOST_BLOCK], own[MOST_BLOCK];
        for (int i = size - 1; i >= 0; i--) {
          own[i] = -asked[v][i] - own_feedback(coupling, columns, first, i, size, own);
          targets[i] = natural[order[first + i] * vectors + v] - own[i];
        }
        Fit unit = it.two_level ? units[superblock * vectors + v] : (Fit){0};
        Fit fit = best_fit(&it, targets, costs + first, unit);
        Floats inverse = reciprocal(fit.scale);
        for (int i = size - 1; i >= 0; i--) {
          Floats *weight = &natural[order[first + i] * vectors + v];
          Floats target =
              *weight + asked[v][i] + own_feedback(coupling, columns, first, i, size, own);
          Floats place = (target + fit.min) * inverse;
          Floats rounded = level_near(&it, place, it.has_levels) * fit.scale - fit.min;
          losses[v] += costs[first + i] * (target - rounded) * (target - rounded);
          work[(first + i) * vectors + v] = own[i] = *weight - rounded;
          *weight = code_near(&it, place);
        }
        for (int lane = 0; lane < LANES && v * LANES + lane < count; lane++) {
          size_t row = ids[v * LANES + lane];
          scales[row * (columns / size) + block] = fit.scale[lane];
          if (it.has_min) mins[row * (columns / size) + block] = fit.min[lane];
          if (it.two_level) scale_units[row * superblocks + superblock] = unit.scale[lane];
          if (it.two_level && it.has_min)
            min_units[row * superblocks + superblock] = unit.min[lane];
        }
      }
      if (coupling && first && first % STRIPE == 0)
        spread_feedback(packed, first, least(STRIPE, columns - first), (float *)work, lanes);
    }

    for (int left = 0; left < columns; left += 16) {
      for (int row = 0; row < count; row++) {
        for (int i = left; i < left + 16; i++) {
          codes[(size_t)ids[row] * columns + i] = ((float *)natural)[i * lanes + row];
          if (!shifts) continue;
          float *error = &shifts[(size_t)row * columns + order[i]];
          *error = ((float *)work)[i * lanes + row] - *error;
        }
      }
    }
    for (int row = 0; row < count; row++) row_losses[ids[row]] = ((float *)losses)[row];
  }
  free(natural);
  return 1;
}
