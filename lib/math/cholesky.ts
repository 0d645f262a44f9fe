import { indices, type Matrix, matrix, rowRange, select } from "./matrix.ts";
import { GramSum, multiply } from "./products.ts";

/** JavaScript works on blocks of this size, in f64; all the rest is matrix products. */
const BLOCK = 128;

/** The upper triangular R with RᵀR = h, for a symmetric positive definite h. */
export async function cholesky(h: Matrix): Promise<Matrix> {
  const size = h.rows;
  const r = matrix(size, size);
  for (let from = 0; from < size; from += BLOCK) {
    const to = Math.min(size, from + BLOCK);
    const strip = await lessKnown(rowRange(h, from, to), r, r, from);
    const corner = factorBlock(select(strip, undefined, indices(from, to)));
    const rows = await multiply(invertTransposed(corner), strip);
    for (let row = 0; row < rows.rows; row++) {
      rows.values.fill(0, row * size, row * size + from + row);
    }
    r.values.set(rows.values, from * size);
  }
  return r;
}

/** The inverse of a symmetric positive definite matrix. */
export async function invert(h: Matrix): Promise<Matrix> {
  const size = h.rows;
  const r = await cholesky(h);
  // Forward substitution gives Y = R⁻ᵀ, and h⁻¹ = YᵀY.
  const y = matrix(size, size);
  for (let from = 0; from < size; from += BLOCK) {
    const block = indices(from, Math.min(size, from + BLOCK));
    const identity = matrix(block.length, size);
    block.forEach((column, row) => identity.values[row * size + column] = 1);
    const strip = await lessKnown(identity, r, y, from);
    const rows = await multiply(invertTransposed(select(r, block, block)), strip);
    y.values.set(rows.values, from * size);
  }
  const gram = new GramSum(size);
  await gram.add(y);
  return gram.total();
}

/** A copy with `share` of each diagonal entry added to it, so that it is safe to factor in f32. */
export function damped(h: Matrix, share: number): Matrix {
  const result = select(h);
  let trace = 0;
  for (let i = 0; i < h.rows; i++) trace += h.values[i * (h.rows + 1)];
  // An input that never fired has a zero diagonal.
  const floor = 1e-4 * share * trace / h.rows + 1e-20;
  for (let at = 0; at < h.values.length; at += h.rows + 1) {
    result.values[at] = (1 + share) * Math.max(0, h.values[at]) + floor;
  }
  return result;
}

/** `strip` less what the `done` finished rows of `known` contribute to it through `r`. */
async function lessKnown(strip: Matrix, r: Matrix, known: Matrix, done: number): Promise<Matrix> {
  if (!done) return strip;
  const above = select(rowRange(r, 0, done), undefined, indices(done, done + strip.rows));
  return await multiply(above, rowRange(known, 0, done), {
    transposeA: true,
    plus: strip,
    negate: true,
  });
}

function factorBlock({ rows: size, values }: Matrix): Matrix {
  const r = Float64Array.from(values);
  for (let i = 0; i < size; i++) {
    if (!(r[i * size + i] > 0)) throw new RangeError("The matrix is not positive definite");
    const pivot = Math.sqrt(r[i * size + i]);
    for (let j = i; j < size; j++) r[i * size + j] /= pivot;
    for (let k = i + 1; k < size; k++) {
      const factor = r[i * size + k];
      for (let j = k; j < size; j++) r[k * size + j] -= factor * r[i * size + j];
    }
  }
  return matrix(size, size, new Float32Array(r));
}

/** R⁻ᵀ, reading only the upper triangle of R. */
function invertTransposed({ rows: size, values: r }: Matrix): Matrix {
  const y = new Float64Array(size * size);
  for (let i = 0; i < size; i++) {
    y[i * size + i] = 1;
    for (let k = 0; k < i; k++) {
      const factor = r[k * size + i];
      for (let j = 0; j <= k; j++) y[i * size + j] -= factor * y[k * size + j];
    }
    for (let j = 0; j <= i; j++) y[i * size + j] /= r[i * size + i];
  }
  return matrix(size, size, new Float32Array(y));
}
