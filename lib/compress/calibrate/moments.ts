// Means, mean squares and Gram matrices over tokens, and how they are kept on disk.
import { cKernels } from "../../math/c_kernels.ts";
import { addProduct } from "../../math/gemm.ts";
import type { Gram } from "../../math/gram.ts";
import { type Matrix, matrix, mirror } from "../../math/matrix.ts";
import { median, sum } from "../../math/stats.ts";
import type { ArrayStore } from "./store.ts";

/** A Gram matrix is stored as the upper triangle of its correlations, in steps of one over this. */
const CORRELATION_STEPS = 32767;
const [STRIP_ROWS, TILE_COLUMNS] = [32, 256];

const kernels = cKernels("compress/calibrate/moments.c", {
  add_moments: "b i i b b b",
  centre: "b i i b b b",
});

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
    const [{ rows, columns }, c] = [x, await kernels()];
    this.#tokens += rows;
    this.#weight += weights ? sum([...weights]) : rows;
    await c.add_moments(x, rows, columns, weights, this.#sums, this.#squares);
    if (!this.#products || !this.#weight) return;
    const scaled = matrix(rows, columns);
    await c.centre(x, rows, columns, weights, this.#origin ??= this.mean(), scaled);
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
): Gram {
  const scaled = (values: Float32Array) => values.map((value, i) => value * (factors?.[i] ?? 1));
  const spread = scaled(deviations(store, site));
  const size = spread.length;
  const mean = centered ? new Float32Array(size) : scaled(store.load(`${site}.mean`));
  const diagonal = spread.map((own, i) => own ** 2 + mean[i] ** 2);
  // Where each row of the packed triangle would start if it were whole.
  const starts = Int32Array.from(spread, (_, row) => row * (2 * size - row - 3) / 2 - 1);

  function upper(channels: Int32Array): Matrix {
    const [packed, count] = [new Int16Array(store.bytes(`${site}.gram`)), channels.length];
    const values = new Float32Array(count * count);
    // Half the values are read down a column, so a strip of rows shares their cache lines.
    for (let top = 0; top < count; top += STRIP_ROWS) {
      for (let left = top; left < count; left += TILE_COLUMNS) {
        const [bottom, right] = [top + STRIP_ROWS, left + TILE_COLUMNS].map((end) =>
          Math.min(count, end)
        );
        for (let row = top; row < bottom; row++) fillRun(row, Math.max(left, row + 1), right);
      }
    }
    function fillRun(row: number, from: number, to: number): void {
      const a = channels[row], factor = spread[a] / CORRELATION_STEPS, own = mean[a];
      for (let i = from; i < to; i++) {
        const b = channels[i], steps = packed[a < b ? starts[a] + b : starts[b] + a];
        values[row * count + i] = steps * factor * spread[b] + own * mean[b];
      }
    }
    channels.forEach((channel, at) => values[at * (count + 1)] = diagonal[channel]);
    return matrix(count, count, values);
  }
  return { diagonal, upper };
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
