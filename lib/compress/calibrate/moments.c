// The passes of moments.ts over a batch of tokens. `weights` may be null.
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
