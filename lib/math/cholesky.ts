import { addProduct, copyInto, copyOf, type View, view } from "./gemm.ts";
import { type Matrix, matrix, mirror, select } from "./matrix.ts";

/** JavaScript works on blocks of this size, in f64; all the rest is matrix products. */
const BLOCK = 64;

/**
 * Turns a symmetric positive definite h, in place, into the upper triangular R with RᵀR = h. Only
 * the upper triangle is read.
 */
export async function cholesky(h: Matrix): Promise<Matrix> {
  await factor(h);
  for (let row = 1; row < h.rows; row++) h.values.fill(0, row * h.rows, row * (h.rows + 1));
  return h;
}

/** The inverse of a symmetric positive definite matrix. */
export async function invert(h: Matrix): Promise<Matrix> {
  const [y, inverse] = [matrix(h.rows, h.rows), matrix(h.rows, h.rows)];
  for (let i = 0; i < h.rows; i++) y.values[i * (h.rows + 1)] = 1;
  // With Y = R⁻ᵀ, h⁻¹ = YᵀY.
  await solve(await factor(select(h)), y);
  await addProduct(inverse, y, y, { transposeA: true, upper: true });
  return mirror(inverse);
}

/** A factor as a tree of halves, with R⁻ᵀ of each block on the diagonal. */
type Factor = { inverse: Matrix } | { first: Factor; coupling: View; second: Factor };

async function factor(h: View): Promise<Factor> {
  if (h.rows <= BLOCK) {
    const r = factorBlock(copyOf(h));
    copyInto(h, r);
    return { inverse: invertTransposed(r) };
  }
  const middle = Math.ceil(h.rows / 2 / BLOCK) * BLOCK;
  const [early, late] = [[0, middle], [middle, h.rows]];
  const first = await factor(view(h, early, early));
  const [coupling, rest] = [view(h, early, late), view(h, late, late)];
  await solve(first, coupling);
  await addProduct(rest, coupling, coupling, { transposeA: true, negate: true, upper: true });
  return { first, coupling, second: await factor(rest) };
}

/** Turns x into R⁻ᵀ x. */
async function solve(r: Factor, x: View): Promise<void> {
  if ("inverse" in r) {
    const solved = matrix(x.rows, x.columns);
    await addProduct(solved, r.inverse, x);
    return copyInto(x, solved);
  }
  const [early, late] = [view(x, [0, r.coupling.rows]), view(x, [r.coupling.rows, x.rows])];
  await solve(r.first, early);
  await addProduct(late, r.coupling, early, { transposeA: true, negate: true });
  await solve(r.second, late);
}

/** Adds `share` of each diagonal entry to it, in place, so that the matrix is safe to factor in f32. */
export function damp(h: Matrix, share: number): Matrix {
  let trace = 0;
  for (let i = 0; i < h.rows; i++) trace += h.values[i * (h.rows + 1)];
  // An input that never fired has a zero diagonal.
  const floor = 1e-4 * share * trace / h.rows + 1e-20;
  for (let at = 0; at < h.values.length; at += h.rows + 1) {
    h.values[at] = (1 + share) * Math.max(0, h.values[at]) + floor;
  }
  return h;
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
export function invertTransposed({ rows: size, values: r }: Matrix): Matrix {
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
