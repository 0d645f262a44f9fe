// Means, mean squares and Gram matrices over tokens, and how they are kept on disk.
import { addProduct } from "../../math/gemm.ts";
import { type Matrix, matrix, mirror } from "../../math/matrix.ts";
import { median } from "../../math/stats.ts";
import type { ArrayStore } from "./store.ts";

/** A Gram matrix is stored as the upper triangle of its correlations, in steps of one over this. */
const CORRELATION_STEPS = 32767;

/** Weighted means over tokens of x, of x², and on request of xxᵀ. */
export class Moments {
  #sums: Float64Array;
  #squares: Float64Array;
  /** Of x less `#origin`. Only the upper triangle is kept up. */
  #products?: Matrix;
  /** The first batch's mean. Around zero, rounding would swamp a channel that hardly varies. */
  #origin?: Float32Array;
  #weight = 0;
  #tokens = 0;

  constructor(width: number, withGram: boolean) {
    this.#sums = new Float64Array(width);
    this.#squares = new Float64Array(width);
    this.#products = withGram ? matrix(width, width) : undefined;
  }

  get weight(): number {
    return this.#weight;
  }

  async add(x: Matrix, weights?: Float32Array): Promise<void> {
    const { rows, columns, values } = x;
    this.#tokens += rows;
    const [sums, squares] = [this.#sums, this.#squares];
    for (let row = 0; row < rows; row++) {
      const weight = weights?.[row] ?? 1;
      this.#weight += weight;
      for (let i = 0; i < columns; i++) {
        const value = values[row * columns + i];
        sums[i] += weight * value;
        squares[i] += weight * value * value;
      }
    }
    if (!this.#products) return;
    if (!this.#weight) return;
    const origin = this.#origin ??= this.mean();
    const scaled = matrix(rows, columns);
    for (let row = 0, at = 0; row < rows; row++) {
      const factor = Math.sqrt(weights?.[row] ?? 1);
      for (let i = 0; i < columns; i++, at++) scaled.values[at] = factor * (values[at] - origin[i]);
    }
    await addProduct(this.#products, scaled, scaled, {
      transposeA: true,
      upper: true,
      rounded: true,
    });
  }

  mean(): Float32Array {
    return Float32Array.from(this.#sums, (sum) => sum / this.#weight);
  }

  square(): Float32Array {
    return Float32Array.from(this.#squares, (sum) => sum / this.#weight);
  }

  gram(): Matrix {
    const { rows: size, values } = this.#products!;
    const [mean, offset, gram] = [this.mean(), this.#offset(), matrix(size, size)];
    for (let row = 0; row < size; row++) {
      for (let i = row, at = row * (size + 1); i < size; i++, at++) {
        gram.values[at] = values[at] / this.#weight - offset[row] * offset[i] + mean[row] * mean[i];
      }
    }
    return mirror(gram);
  }

  #offset(): Float64Array {
    return this.#sums.map((sum, i) => sum / this.#weight - (this.#origin?.[i] ?? 0));
  }

  save(store: ArrayStore, site: string): void {
    store.save(`${site}.mean`, this.mean());
    store.save(`${site}.square`, this.square());
    store.save(`${site}.weight_per_token`, Float32Array.of(this.#weight / this.#tokens));
    if (this.#products) store.save(`${site}.gram`, this.#correlations());
  }

  #correlations(): Int16Array {
    const { rows: size, values } = this.#products!;
    const [share, mean] = [1 / this.#weight, this.#offset()];
    // By the products' own diagonal, so that the matrix stays positive semidefinite.
    const inverses = mean.map((own, i) => values[i * (size + 1)] * share - own * own)
      .map((variance) => variance > 0 ? variance ** -0.5 : 0);
    const packed = new Int16Array(gramBytes(size) / 2);
    for (let row = 0, at = 0; row < size; row++) {
      const [factor, own] = [CORRELATION_STEPS * inverses[row], mean[row]];
      for (let i = row + 1; i < size; i++) {
        const steps = (values[row * size + i] * share - own * mean[i]) * factor * inverses[i];
        packed[at++] = Math.floor(
          0.5 + Math.max(-CORRELATION_STEPS, Math.min(CORRELATION_STEPS, steps)),
        );
      }
    }
    return packed;
  }
}

export function gramBytes(width: number): number {
  return width * (width - 1);
}

function deviations(store: ArrayStore, site: string): Float32Array {
  const mean = store.load(`${site}.mean`);
  return store.load(`${site}.square`).map((square, i) =>
    Math.sqrt(Math.max(0, square - mean[i] ** 2))
  );
}

/** A site's Gram matrix, or with `centered` its covariance, once each channel is multiplied by its factor. */
export function loadGram(
  store: ArrayStore,
  site: string,
  centered: boolean,
  factors?: ArrayLike<number>,
): Matrix {
  const scaled = (values: Float32Array) => values.map((value, i) => value * (factors?.[i] ?? 1));
  const spread = scaled(deviations(store, site));
  const size = spread.length;
  const mean = centered ? new Float32Array(size) : scaled(store.load(`${site}.mean`));
  const packed = new Int16Array(store.bytes(`${site}.gram`));
  const values = new Float32Array(size * size);
  for (let row = 0, at = 0; row < size; row++) {
    const [factor, own] = [spread[row] / CORRELATION_STEPS, mean[row]];
    values[row * (size + 1)] = spread[row] ** 2 + own ** 2;
    for (let i = row + 1; i < size; i++) {
      values[row * size + i] = packed[at++] * factor * spread[i] + own * mean[i];
    }
  }
  return mirror(matrix(size, size, values));
}

export function rowSquares({ rows, columns, values }: Matrix): Float32Array {
  const squares = new Float32Array(rows);
  for (let row = 0; row < rows; row++) {
    let sum = 0;
    for (let at = row * columns, end = at + columns; at < end; at++) sum += values[at] * values[at];
    squares[row] = sum;
  }
  return squares;
}

/**
 * How much an error in each token's residual matters. The next norm divides it by the token's size,
 * and without this a window's first token, often 30 times the others, would decide everything.
 */
export function tokenWeights(residual: Matrix): Float32Array {
  const squares = rowSquares(residual).map((square) => square + 1e-20);
  const typical = median([...squares]);
  return squares.map((square) => typical / square);
}
