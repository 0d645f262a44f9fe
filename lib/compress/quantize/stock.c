// Rounds to Q4_K by the method of ggml's quantizer with importance weights, and to the same values.
// There it takes most of the time of a Q4_K_M file. Here a lane is a row, so many go at once.
#include "half.h"

enum { BLOCK = 32, BLOCKS = 8, SUPERBLOCK = BLOCK * BLOCKS, TOP_CODE = 15, TOP_MULTIPLE = 63 };

// A weight is scale × code + offset, and the offset is never above zero.
typedef struct {
  Floats scale, offset;
} Line;

INLINE Floats whole(Floats x, int top) { return nearest(clamp(x, 0, top)); }

INLINE Floats misfit(Line line, const Floats *codes, const Floats *x, const Floats *weights) {
  Floats sum = {0};
  for (int i = 0; i < BLOCK; i++) {
    Floats error = line.scale * codes[i] + line.offset - x[i];
    sum += weights[i] * (error * error);
  }
  return sum;
}

// Tries 37 spacings of the codes, each with the least-squares line through what they round to.
static Line best_line(const Floats *x, const Floats *weights) {
  Floats low = {0}, high = x[0], mass = {0}, of_x = {0}, codes[BLOCK];
  for (int i = 0; i < BLOCK; i++) {
    low = lesser(low, x[i]), high = greater(high, x[i]);
    mass += weights[i], of_x += weights[i] * x[i];
  }
  Floats density = (float)TOP_CODE / (high - low);
  for (int i = 0; i < BLOCK; i++) codes[i] = whole(density * (x[i] - low), TOP_CODE);
  Line best = {1 / density, low};
  Floats least_misfit = misfit(best, codes, x, weights);
  for (int step = 0; step <= 36; step++) {
    density = (-0.9f + 0.05f * step + TOP_CODE) / (high - best.offset);
    Floats of_code = {0}, of_square = {0}, of_product = {0};
    for (int i = 0; i < BLOCK; i++) {
      codes[i] = whole(density * (x[i] - best.offset), TOP_CODE);
      Floats share = weights[i] * codes[i];
      of_code += share, of_square += share * codes[i], of_product += share * x[i];
    }
    Floats determinant = mass * of_square - of_code * of_code;
    Line line = {(mass * of_product - of_x * of_code) / determinant,
                 (of_square * of_x - of_code * of_product) / determinant};
    line.scale = choose(line.offset > 0, of_product / of_square, line.scale);
    line.offset = choose(line.offset > 0, splat(0), line.offset);
    Floats own = misfit(line, codes, x, weights);
    Ints better = (determinant > 0) & (own < least_misfit);
    least_misfit = choose(better, own, least_misfit);
    best = (Line){choose(better, line.scale, best.scale), choose(better, line.offset, best.offset)};
  }
  return (Line){choose(high > low, best.scale, splat(0)), choose(high > low, best.offset, low)};
}

// Gives the unit of which a superblock's scales, or its mins, become whole `multiples`.
static Floats best_unit(const Floats *x, const Floats *masses, Floats *multiples) {
  static const int NUDGES[] = {0, -4, -3, -2, -1, 1, 2, 3, 4};
  Floats peak = {0}, density = {0}, least_misfit = splat(__builtin_inff());
  for (int i = 0; i < BLOCKS; i++) peak = greater(peak, x[i]);
  for (int k = 0; k < 9; k++) {
    Floats tried = (0.1f * NUDGES[k] + TOP_MULTIPLE) / peak, unit = 1 / tried, sum = {0};
    for (int i = 0; i < BLOCKS; i++) {
      Floats error = x[i] - unit * whole(tried * x[i], TOP_MULTIPLE);
      sum += masses[i] * error * error;
    }
    density = choose(sum < least_misfit, tried, density), least_misfit = lesser(sum, least_misfit);
  }
  Floats products = {0}, squares = {0};
  for (int i = 0; i < BLOCKS; i++) {
    multiples[i] = whole(density * x[i], TOP_MULTIPLE);
    products += masses[i] * x[i] * multiples[i], squares += masses[i] * multiples[i] * multiples[i];
  }
  // Five sweeps move each multiple to where the others' best unit would have it.
  for (int turn = 0; turn < 5 * BLOCKS; turn++) {
    Floats value = x[turn % BLOCKS], mass = masses[turn % BLOCKS], *own = &multiples[turn % BLOCKS];
    Floats product = products - mass * value * *own, square = squares - mass * *own * *own;
    Floats moved = whole(value * square / product, TOP_MULTIPLE);
    Ints better = (product > 0) & (square > 0) & (moved != *own);
    product += mass * value * moved, square += mass * moved * moved;
    better &= product * product * squares > products * products * square;
    *own = choose(better, moved, *own);
    products = choose(better, product, products), squares = choose(better, square, squares);
  }
  return to_half(choose((peak >= 1e-15f) & (squares > 0), products / squares, splat(0)));
}

// The results are the fields of `Blocks` in model/weights.ts.
void round_as_stock(int32_t *counter, const float *values, int rows, int columns,
                    const float *importance, int8_t *codes, float *scales, float *mins,
                    float *scale_units, float *min_units) {
  for (int top; (top = LANES * next_task(counter)) < rows;) {
    for (int left = 0; left < columns; left += SUPERBLOCK) {
      Floats x[SUPERBLOCK], spread = {0}, masses[BLOCKS] = {0}, fits[2][BLOCKS], multiples[BLOCKS];
      for (int lane = 0; lane < LANES; lane++) {
        const float *row = values + (size_t)least(top + lane, rows - 1) * columns + left;
        for (int i = 0; i < SUPERBLOCK; i++) x[i][lane] = row[i];
      }
      for (int i = 0; i < SUPERBLOCK; i++) spread += x[i] * x[i];
      spread = 2 * spread / (float)SUPERBLOCK;
      for (int block = 0; block < BLOCKS; block++) {
        Floats weights[BLOCK], *own = x + block * BLOCK;
        for (int i = 0; i < BLOCK; i++) {
          weights[i] = importance[left + block * BLOCK + i] * root(spread + own[i] * own[i]);
          masses[block] += weights[i];
        }
        Line line = best_line(own, weights);
        fits[0][block] = line.scale, fits[1][block] = -line.offset;
      }
      Floats units[2];
      for (int k = 0; k < 2; k++) {
        units[k] = best_unit(fits[k], masses, multiples);
        for (int block = 0; block < BLOCKS; block++) fits[k][block] = units[k] * multiples[block];
      }
      for (int i = 0; i < SUPERBLOCK; i++)
        x[i] = whole((x[i] + fits[1][i / BLOCK]) / fits[0][i / BLOCK], TOP_CODE);
      for (int lane = 0; lane < least(LANES, rows - top); lane++) {
        size_t at = (size_t)(top + lane) * columns + left;
        for (int i = 0; i < SUPERBLOCK; i++) codes[at + i] = x[i][lane];
        for (int block = 0; block < BLOCKS; block++) {
          scales[at / BLOCK + block] = fits[0][block][lane];
          mins[at / BLOCK + block] = fits[1][block][lane];
        }
        scale_units[at / SUPERBLOCK] = units[0][lane], min_units[at / SUPERBLOCK] = units[1][lane];
      }
    }
  }
}
