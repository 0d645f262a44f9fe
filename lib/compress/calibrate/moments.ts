import { median } from "../../math/stats.ts";
import { type Matrix, matrix, scaleRows, select, subtractOuter } from "../../math/matrix.ts";
import { GramSum } from "../../math/products.ts";
import type { ArrayStore } from "./store.ts";

/** Weighted means over tokens of x, of x², and on request of xxᵀ. */
export class Moments {
  #sums: Float64Array;
  #squares: Float64Array;
  #gram?: GramSum;
  #weight = 0;

  constructor(width: number, withGram: boolean) {
    this.#sums = new Float64Array(width);
    this.#squares = new Float64Array(width);
    this.#gram = withGram ? new GramSum(width) : undefined;
  }

  get weight(): number {
    return this.#weight;
  }

  async add(x: Matrix, weights?: Float32Array): Promise<void> {
    const { rows, columns, values } = x;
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
    await this.#gram?.add(weights ? scaleRows(select(x), weights.map(Math.sqrt)) : x);
  }

  mean(): Float32Array {
    return Float32Array.from(this.#sums, (sum) => sum / this.#weight);
  }

  square(): Float32Array {
    return Float32Array.from(this.#squares, (sum) => sum / this.#weight);
  }

  gram(): Matrix {
    return this.#gram!.total(1 / this.#weight);
  }

  save(store: ArrayStore, site: string): void {
    store.save(`${site}.mean`, this.mean());
    store.save(`${site}.square`, this.square());
    if (this.#gram) store.save(`${site}.gram`, this.gram().values);
  }
}

/** A site's Gram matrix, or with `centered` its covariance. */
export function loadGram(store: ArrayStore, site: string, centered: boolean): Matrix {
  const mean = store.load(`${site}.mean`);
  const gram = matrix(mean.length, mean.length, store.load(`${site}.gram`));
  return centered ? subtractOuter(gram, mean, mean) : gram;
}

/**
 * How much an error in each token's residual matters. The next norm divides it by the token's size,
 * and without this a window's first token, often 30 times the others, would decide everything.
 */
export function tokenWeights({ rows, columns, values }: Matrix): Float32Array {
  const squares = new Float32Array(rows).fill(1e-20);
  for (let row = 0; row < rows; row++) {
    let sum = 0;
    for (let at = row * columns, end = at + columns; at < end; at++) sum += values[at] * values[at];
    squares[row] += sum;
  }
  const typical = median([...squares]);
  return squares.map((square) => typical / square);
}
