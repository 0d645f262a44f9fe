// The operations of a transformer's block other than its matrices, with their gradients.
#pragma once
#include "product.h"

// Turns scores into probabilities, and gives the log of the sum of their exponentials.
SHARED float softmax_row(float *row, int count) {
  Floats peaks = splat(row[0]), sums = splat(0);
  for (int i = 0; i < count; i += LANES) peaks = greater(peaks, load(row + i, count - i, row[0]));
  float peak = largest(peaks);
  for (int i = 0; i < count; i += LANES) {
    Floats odds = exponential(load(row + i, count - i, -__builtin_inff()) - peak);
    store(row + i, count - i, odds);
    sums += odds;
  }
  float sum = total(sums);
  for (int i = 0; i < count; i += LANES)
    store(row + i, count - i, load(row + i, count - i, 0) * (1 / sum));
  return peak + __builtin_logf(sum);
}

typedef struct {
  // A bias makes it a layer norm rather than RMS.
  const float *gain, *bias;
  int64_t width;
  float epsilon;
} Norm;

// Writes the row before its gain to `units`, and gives the factor that it was scaled by.
SHARED float normalize_row(const Norm *norm, const float *x, float *units, float *out) {
  int width = norm->width;
  Floats sums = splat(0), squares = splat(0);
  for (int i = 0; norm->bias && i < width; i += LANES) sums += load(x + i, width - i, 0);
  float mean = total(sums) / width;
  for (int i = 0; i < width; i += LANES) {
    Floats centred = load(x + i, width - i, mean) - mean;
    squares += centred * centred;
  }
  float inverse = 1 / __builtin_sqrtf(total(squares) / width + norm->epsilon);
  for (int i = 0, left = width; left > 0; i += LANES, left -= LANES) {
    Floats unit = (load(x + i, left, 0) - mean) * inverse;
    Floats bias = norm->bias ? load(norm->bias + i, left, 0) : splat(0);
    store(units + i, left, unit);
    store(out + i, left, fused(unit, load(norm->gain + i, left, 0), bias));
  }
  return inverse;
}

SHARED void normalize_row_back(const Norm *norm, const float *units, float inverse,
                               const float *gradient, int adds, float *out) {
  int width = norm->width;
  Floats sums = splat(0), products = splat(0);
  for (int i = 0, left = width; left > 0; i += LANES, left -= LANES) {
    Floats of_unit = load(gradient + i, left, 0) * load(norm->gain + i, left, 0);
    sums += of_unit, products += of_unit * load(units + i, left, 0);
  }
  float level = norm->bias ? total(sums) / width : 0, along = total(products) / width;
  for (int i = 0, left = width; left > 0; i += LANES, left -= LANES) {
    Floats of_unit = load(gradient + i, left, 0) * load(norm->gain + i, left, 0);
    Floats of_x = (of_unit - level - load(units + i, left, 0) * along) * inverse;
    store_or_add(out + i, left, adds, of_x);
  }
}

enum { SILU, GELU_TANH, GELU_ERF };

// Each activation is x times a share, which this gives, along with the activation's slope.
INLINE Floats share_of(Floats x, const int activation, Floats *slope) {
  if (activation == GELU_ERF) {
    // The normal distribution's tail, by Abramowitz and Stegun's 26.2.17: good to 1e-7.
    static const float TERMS[] = {0.319381530f, -0.356563782f, 1.781477937f, -1.821255978f,
                                  1.330274429f};
    Floats density = exponential(x * x * -0.5f) * 0.398942280f, series = splat(TERMS[4]);
    Floats t = 1 / fused(magnitude(x), splat(0.2316419f), splat(1));
    UNROLLED
      for (int term = 3; term >= 0; term--) series = fused(series, t, splat(TERMS[term]));
    Floats tail = density * t * series, share = choose(x < 0, tail, 1 - tail);
    *slope = fused(x, density, share);
    return share;
  }
  const float linear = 1.59576912f, cubic = 0.044715f * linear;
  Floats inner = x, steepness = x;
  if (activation == GELU_TANH)
    inner *= linear + cubic * x * x, steepness *= linear + 3 * cubic * x * x;
  Floats share = 1 / (1 + exponential(-inner));
  *slope = share * fused(steepness, 1 - share, splat(1));
  return share;
}

// activation(x), times `up` if there is one. The slopes are those of `out` along x and along `up`,
// and may take their places.
typedef struct {
  const float *x, *up;
  float *out, *slopes, *up_slopes;
  int64_t count, activation;
} Activation;

INLINE void activate_as(Activation a, size_t from, int left, const int activation) {
  for (size_t i = from; left > 0; i += LANES, left -= LANES) {
    Floats x = load(a.x + i, left, 0), up = a.up ? load(a.up + i, left, 0) : splat(1), slope;
    Floats active = x * share_of(x, activation, &slope);
    store(a.out + i, left, active * up);
    if (a.slopes) store(a.slopes + i, left, slope * up);
    if (a.up_slopes) store(a.up_slopes + i, left, active);
  }
}

SHARED void activate_run(const Activation *a, size_t from, int count) {
  if (a->activation == SILU) activate_as(*a, from, count, SILU);
  if (a->activation == GELU_TANH) activate_as(*a, from, count, GELU_TANH);
  if (a->activation == GELU_ERF) activate_as(*a, from, count, GELU_ERF);
}

// One token's heads, in place. With `sign` -1 it takes a gradient back through the rotation.
SHARED void rotate_heads(float *x, int heads, int width, int pairs, const float *cosines,
                         const float *sines, float sign) {
  for (int head = 0; head < heads; head++, x += width) {
    for (int i = 0, left = pairs; left > 0; i += LANES, left -= LANES) {
      Floats a = load(x + i, left, 0), b = load(x + pairs + i, left, 0);
      Floats cosine = load(cosines + i, left, 0), sine = load(sines + i, left, 0) * sign;
      store(x + i, left, a * cosine - b * sine);
      store(x + pairs + i, left, b * cosine + a * sine);
    }
  }
}

typedef struct {
  float share;
  uint32_t seed;
} Dropout;

// What multiplies the values from `index` on. It follows from the seed, so nothing is stored.
INLINE Floats kept_at(Dropout dropout, uint32_t index) {
  Words bits = ((Words)lane_numbers() + (index + dropout.seed)) * 0x9e3779b1u;
  bits = (bits ^ bits >> 15) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  Ints dropped = (Ints)(bits >> 8) < (int32_t)(dropout.share * (1 << 24));
  return choose(dropped, splat(0), splat(1 / (1 - dropout.share)));
}

// Element (row, k) is at[row * row_stride + k * k_stride].
typedef struct {
  const float *at;
  int rows, row_stride, k_stride;
} Strided;

INLINE void multiply_strip(Strided a, const float *b, int depth, int stride, int adds, float *c,
                           const int vectors) {
  for (int top = 0; top < a.rows; top += 4, a.at += 4 * a.row_stride, c += 4 * stride) {
    Floats sums[4][2] = {0};
    for (int k = 0; k < depth; k++) {
      UNROLLED
        for (int i = 0; i < 4 * vectors; i++) {
          int row = i / vectors, v = i % vectors;
          Floats left = splat(a.at[row * a.row_stride + k * a.k_stride]);
          sums[row][v] = fused(left, ((const Floats *)&b[k * stride])[v], sums[row][v]);
        }
    }
    UNROLLED
      for (int i = 0; i < 4 * vectors; i++) {
        int row = i / vectors, v = i % vectors;
        store_or_add(c + row * stride + v * LANES, LANES, adds, sums[row][v]);
      }
  }
}

// c = a b, or c += a b, for matrices too small to be worth packing. Takes rows by fours and columns
// by LANES. The rows of `b` and of `c` are `stride` apart.
SHARED void multiply_small(Strided a, const float *b, int depth, int columns, int stride, int adds,
                           float *c) {
  int at = 0;
  for (; at + LANES < columns; at += 2 * LANES)
    multiply_strip(a, b + at, depth, stride, adds, c + at, 2);
  if (at < columns) multiply_strip(a, b + at, depth, stride, adds, c + at, 1);
}

// With a `gradient` of the output, `out` gets that of the queries instead.
typedef struct {
  const float *q, *k, *v, *gradient;
  float *out;
  int64_t heads, kv_heads, width;
  // A token sees so many tokens up to itself, or with 0 its whole sequence.
  int64_t window_tokens;
  float scale;
  Dropout dropout;
} Attention;

// Some heads that share keys and values, on one sequence.
typedef struct {
  // The row of each token. Null stands for 0, 1, 2 and so on.
  const int32_t *rows;
  // Tokens before `first_query` only give keys and values.
  int tokens, first_query, first_head, heads;
  // For the gradients of keys and values: a row for each token.
  float *k_out, *v_out;
  int out_stride;
} Heads;

INLINE size_t attention_floats(int tokens, int width) {
  return (size_t)(tokens + 2 * PANEL) * (4 * round_up(width, LANES) + 2 * PANEL);
}

// Copies a head's part of `count` tokens from `first` on, with zeros up to `padded` rows.
SHARED void fetch_head(const float *from, size_t stride, int width, const int32_t *rows, int first,
                       int count, int padded, float *to) {
  for (int token = first; token < first + padded; token++) {
    const float *row = token < first + count ? from + (rows ? rows[token] : token) * stride : 0;
    for (int i = 0; i < width; i += LANES, to += LANES) {
      // The next head comes next.
      if (row) __builtin_prefetch(row + width + i, 0, 2);
      *(Floats *)to = row ? load(row + i, width - i, 0) : splat(0);
    }
  }
}

SHARED void store_head(const float *from, int width, const int32_t *rows, int first, int count,
                       float *to, size_t stride) {
  for (int token = first; token < first + count; token++) {
    for (int i = 0; i < width; i += LANES, from += LANES)
      store(to + (rows ? rows[token] : token) * stride + i, width - i, *(const Floats *)from);
  }
}

// LANES queries from `query` on, each in a lane, against `seen` keys from `first` on. Turns their
// products into weights, and if there are `slopes`, those of the weights into those of the
// products.
SHARED void weigh_keys(const Attention *a, int query, int first, int seen, uint32_t dropout_index,
                       Floats *odds, Floats *slopes) {
  const Dropout dropout = a->dropout;
  const float scale = a->scale;
  int window = a->window_tokens, end = seen * VECTORS;
  Ints distance = lane_numbers() + (query - first);
  Floats peak = splat(-1e30f), sum = splat(0), level = splat(0);
  for (int i = 0; i < end; i += VECTORS, distance -= 1) {
    if (window) odds[i] = choose((distance >= 0) & (distance < window), odds[i], splat(-1e30f));
    peak = greater(peak, odds[i]);
  }
  for (int i = 0; i < end; i += VECTORS) sum += odds[i] = exponential((odds[i] - peak) * scale);
  Floats inverse = 1 / sum;
  for (int i = 0; i < end; i += VECTORS) {
    Floats kept = dropout.share ? kept_at(dropout, dropout_index + i * LANES) : splat(1);
    if (slopes)
      level += odds[i] * (slopes[i] *= kept);
    else
      odds[i] *= inverse * kept;
  }
  level *= inverse;
  for (int i = 0; slopes && i < end; i += VECTORS) {
    odds[i] *= inverse;
    slopes[i] = odds[i] * (slopes[i] - level) * scale;
    if (dropout.share) odds[i] *= kept_at(dropout, dropout_index + i * LANES);
  }
}

SHARED void attend_heads(const Attention *a, Heads part, float *scratch) {
  int width = a->width, wide = round_up(width, LANES), tokens = part.tokens, room = tokens + 4;
  size_t stride = a->heads * width, kv_stride = a->kv_heads * width;
  float *k = scratch, *v = k + room * wide, *of_k = v + room * wide, *of_v = of_k + room * wide;
  float *q = of_v + room * wide, *of_out = q + PANEL * wide, *turned = of_out + PANEL * wide;
  float *odds = turned + PANEL * wide, *slopes = odds + room * PANEL;
  int shared = part.first_head / (a->heads / a->kv_heads) * width;
  fetch_head(a->k + shared, kv_stride, width, part.rows, 0, tokens, room, k);
  fetch_head(a->v + shared, kv_stride, width, part.rows, 0, tokens, room, v);
  if (a->gradient) memset(of_k, 0, 4 * 2 * room * wide);
  for (int head = part.first_head; head < part.first_head + part.heads; head++) {
    for (int top = part.first_query; top < tokens; top += PANEL) {
      int count = least(PANEL, tokens - top), lanes = round_up(count, LANES), own = head * width;
      int first = a->window_tokens ? top + 1 - least(top + 1, a->window_tokens) : 0;
      int seen = (a->window_tokens ? top + count : tokens) - first, from = first * wide;
      fetch_head(a->q + own, stride, width, part.rows, top, count, lanes, q);
      transpose(q, wide, lanes, wide, turned, PANEL);
      multiply_small((Strided){k + from, seen, wide, 1}, turned, width, lanes, PANEL, 0, odds);
      if (a->gradient) {
        fetch_head(a->gradient + own, stride, width, part.rows, top, count, lanes, of_out);
        transpose(of_out, wide, lanes, wide, turned, PANEL);
        multiply_small((Strided){v + from, seen, wide, 1}, turned, width, lanes, PANEL, 0, slopes);
      }
      // Far apart for each run of queries.
      uint32_t index = ((part.rows ? part.rows[top] : top) * a->heads + head) * 0x9e3779b1u;
      for (int i = 0; i < lanes; i += LANES) {
        weigh_keys(a, top + i, first, seen, index + i, (Floats *)(odds + i),
                   a->gradient ? (Floats *)(slopes + i) : 0);
      }
      Strided by_query = {a->gradient ? slopes : odds, count, 1, PANEL};
      multiply_small(by_query, (a->gradient ? k : v) + from, seen, wide, wide, 0, turned);
      store_head(turned, width, part.rows, top, count, a->out + own, stride);
      if (!a->gradient) continue;
      memset(odds + seen * PANEL, 0, 4 * 3 * PANEL);
      memset(slopes + seen * PANEL, 0, 4 * 3 * PANEL);
      multiply_small((Strided){slopes, seen, PANEL, 1}, q, count, wide, wide, 1, of_k + from);
      multiply_small((Strided){odds, seen, PANEL, 1}, of_out, count, wide, wide, 1, of_v + from);
    }
  }
  if (!a->gradient) return;
  store_head(of_k, width, 0, 0, tokens, part.k_out, part.out_stride);
  store_head(of_v, width, 0, 0, tokens, part.v_out, part.out_stride);
}
