import { addProduct, copyInto, copyOf, type View, view } from "./gemm.ts";
import { diagonal, type Matrix, matrix, mirror, select } from "./matrix.ts";
import { median } from "./stats.ts";

/** JavaScript works on blocks of this size, in f64; all the rest is matrix products. */
const BLOCK = 64;
const STRIP = 4 * BLOCK;

/**
 * Turns a symmetric positive definite h, in place, into the upper triangular R with RᵀR = h. Only
 * the upper triangle is read.
 *
 * @param rounded Takes `rounded` products, which suits a matrix that is well damped.
 */
export async function cholesky(h: Matrix, { rounded = false } = {}): Promise<Matrix> {
  await factor(h, rounded);
  for (let row = 1; row < h.rows; row++) h.values.fill(0, row * h.rows, row * (h.rows + 1));
  return h;
}

/** The inverse of a symmetric positive definite matrix. */
export async function invert(h: Matrix): Promise<Matrix> {
  const [y, inverse] = [matrix(h.rows, h.rows), matrix(h.rows, h.rows)];
  await invertFactor(await factor(select(h)), y);
  // With Y = R⁻ᵀ, h⁻¹ = YᵀY. Y is lower triangular, so each strip of it ends at the diagonal.
  for (let top = 0; top < h.rows; top += STRIP) {
    const filled = [0, Math.min(h.rows, top + STRIP)];
    const strip = view(y, [top, filled[1]], filled);
    await addProduct(view(inverse, filled, filled), strip, strip, {
      transposeA: true,
      upper: true,
    });
  }
  return mirror(inverse);
}

/** A factor as a tree of halves, with R⁻ᵀ of each block on the diagonal. */
type Factor = { inverse: Matrix } | { first: Factor; coupling: View; second: Factor };

async function factor(h: View, rounded = false): Promise<Factor> {
  if (h.rows <= BLOCK) {
    const r = factorBlock(copyOf(h));
    copyInto(h, r);
    return { inverse: invertTransposed(r) };
  }
  const middle = Math.ceil(h.rows / 2 / BLOCK) * BLOCK;
  const [early, late] = [[0, middle], [middle, h.rows]];
  const first = await factor(view(h, early, early), rounded);
  const [coupling, rest] = [view(h, early, late), view(h, late, late)];
  await solve(first, coupling, rounded);
  await addProduct(rest, coupling, coupling, {
    transposeA: true,
    negate: true,
    upper: true,
    rounded,
  });
  return { first, coupling, second: await factor(rest, rounded) };
}

/** Turns y from zeros into R⁻ᵀ. */
async function invertFactor(r: Factor, y: View): Promise<void> {
  if ("inverse" in r) return copyInto(y, r.inverse);
  const [early, late] = [[0, r.coupling.rows], [r.coupling.rows, y.rows]];
  const [corner, below] = [view(y, early, early), view(y, late, early)];
  await invertFactor(r.first, corner);
  await addProduct(below, r.coupling, corner, { transposeA: true, negate: true });
  await solve(r.second, below);
  await invertFactor(r.second, view(y, late, late));
}

/** Turns x into R⁻ᵀ x. */
async function solve(r: Factor, x: View, rounded = false): Promise<void> {
  if ("inverse" in r) {
    const solved = matrix(x.rows, x.columns);
    await addProduct(solved, r.inverse, x);
    return copyInto(x, solved);
  }
  const [early, late] = [view(x, [0, r.coupling.rows]), view(x, [r.coupling.rows, x.rows])];
  await solve(r.first, early, rounded);
  await addProduct(late, r.coupling, early, { transposeA: true, negate: true, rounded });
  await solve(r.second, late, rounded);
}

/**
 * Adds to each diagonal entry, in place, `share` of itself and `medianShare` of the median one. The
 * matrix is then safe to factor in f32.
 */
export function damp(h: Matrix, share: number, medianShare = 0): Matrix {
  const extra = medianShare && medianShare * median([...diagonal(h)]);
  let trace = 0;
  for (let i = 0; i < h.rows; i++) trace += h.values[i * (h.rows + 1)];
  // An input that never fired has a zero diagonal.
  const floor = 1e-4 * share * trace / h.rows + 1e-20 + extra;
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
