// Means, mean squares and Gram matrices over tokens, and how they are kept on disk.
import { cKernels, onAllCores } from "../../math/c_kernels.ts";
import { addProduct } from "../../math/gemm.ts";
import type { Gram } from "../../math/gram.ts";
import { type Matrix, matrix, mirror } from "../../math/matrix.ts";
import { median, sum } from "../../math/stats.ts";
import type { ArrayStore } from "./store.ts";

const kernels = cKernels("compress/calibrate/moments.c", {
  add_moments: "b i i b b b",
  centre: "b i i b b b",
  pack_correlations: "b b i b b b b",
  unpack_gram: "b b i b i b b b",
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

  async save(store: ArrayStore, site: string): Promise<void> {
    store.save(`${site}.mean`, this.mean());
    store.save(`${site}.square`, this.square());
    store.save(`${site}.weight_per_token`, Float32Array.of(this.#weight / this.#tokens));
    if (this.#products) store.save(`${site}.gram`, await this.#correlations());
  }

  async #correlations(): Promise<Int16Array> {
    const [products, share, c] = [this.#products!, 1 / this.#weight, await kernels()];
    const [{ rows: size, values }, mean] = [products, this.#offset()];
    // By the products' own diagonal, so that the matrix stays positive semidefinite.
    const inverses = mean.map((own, i) => values[i * (size + 1)] * share - own * own)
      .map((variance) => variance > 0 ? variance ** -0.5 : 0);
    const packed = new Int16Array(gramBytes(size) / 2);
    // In a buffer, since a kernel's float parameters have only 32 bits.
    const shares = Float64Array.of(share);
    await onAllCores((counter) =>
      c.pack_correlations(counter, products, size, shares, mean, inverses, packed)
    );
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

  async function upper(channels: Int32Array): Promise<Matrix> {
    const [packed, count] = [new Int16Array(store.bytes(`${site}.gram`)), channels.length];
    const [part, c] = [matrix(count, count), await kernels()];
    const picked = [spread, mean].map((all) => Float32Array.from(channels, (at) => all[at]));
    await onAllCores((counter) =>
      c.unpack_gram(counter, packed, size, channels, count, ...picked, part)
    );
    channels.forEach((channel, at) => part.values[at * (count + 1)] = diagonal[channel]);
    return part;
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
