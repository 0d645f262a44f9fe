// The loops of moments.ts. `weights` may be null.
#include "../../math/vector.h"

typedef double Doubles __attribute__((vector_size(8 * LANES), aligned(8), may_alias));

void add_moments(const float *x, int rows, int columns, const float *weights, double *sums,
                 double *squares) {
  for (int row = 0; row < rows; row++, x += columns) {
    double weight = weights ? weights[row] : 1;
    int i = 0;
    for (; i + LANES <= columns; i += LANES) {
      Doubles values = __builtin_convertvector(*(const Floats *)&x[i], Doubles);
      *(Doubles *)&sums[i] += weight * values;
      *(Doubles *)&squares[i] += weight * values * values;
    }
    for (; i < columns; i++) sums[i] += weight * x[i], squares[i] += weight * x[i] * x[i];
  }
}

// Each row less `origin`, times the root of its weight.
void centre(const float *x, int rows, int columns, const float *weights, const float *origin,
            float *to) {
  for (int row = 0; row < rows; row++, x += columns, to += columns) {
    float factor = weights ? __builtin_sqrtf(weights[row]) : 1;
    for (int i = 0, left = columns; left > 0; i += LANES, left -= LANES)
      store(to + i, left, factor * (load(x + i, left, 0) - load(origin + i, left, 0)));
  }
}

// A Gram matrix is stored as its correlations above the diagonal, in steps of one over this.
enum { CORRELATION_STEPS = 32767 };
enum { STRIP_ROWS = 64, TILE_COLUMNS = 64 };

// Where a row of that triangle would start if it were whole.
INLINE int64_t row_start(int64_t row, int size) { return row * (2 * size - row - 3) / 2 - 1; }

// `products` are sums, of which `share` makes means. `inverses` are those of the deviations.
void pack_correlations(int32_t *counter, const float *products, int size, const double *share,
                       const double *mean, const double *inverses, int16_t *packed) {
  for (int top; (top = STRIP_ROWS * next_task(counter)) < size;) {
    for (int row = top; row < least(size, top + STRIP_ROWS); row++) {
      const float *own = products + (size_t)row * size;
      const double factor = CORRELATION_STEPS * inverses[row];
      const int64_t start = row_start(row, size);
      for (int i = row + 1; i < size; i++) {
        double steps = (own[i] * *share - mean[row] * mean[i]) * factor * inverses[i];
        steps = steps < CORRELATION_STEPS ? steps : CORRELATION_STEPS;
        steps = steps > -CORRELATION_STEPS ? steps : -CORRELATION_STEPS;
        // A cast rounds towards zero, so it gets a positive number.
        packed[start + i] = (int)(steps + CORRELATION_STEPS + 0.5) - CORRELATION_STEPS;
      }
    }
  }
}

// Above the diagonal, for `count` of the channels. `spread` and `mean` are in their order.
void unpack_gram(int32_t *counter, const int16_t *packed, int size, const int32_t *channels,
                 int count, const float *spread, const float *mean, float *to) {
  // Half the values are read down a column, so a strip of rows shares their cache lines.
  for (int top; (top = STRIP_ROWS * next_task(counter)) < count;) {
    for (int left = top; left < count; left += TILE_COLUMNS) {
      for (int row = top; row < least(count, top + STRIP_ROWS); row++) {
        for (int i = left > row ? left : row + 1; i < least(count, left + TILE_COLUMNS); i++) {
          const int low = least(channels[row], channels[i]),
                    high = channels[row] + channels[i] - low;
          to[(size_t)row * count + i] = packed[row_start(low, size) + high] *
                                            (1.f / CORRELATION_STEPS) * (spread[row] * spread[i]) +
                                        mean[row] * mean[i];
        }
      }
    }
  }
}
