// Runs of columns, and products of equal matrices.
import { type Matrix, matrix } from "../../math/matrix.ts";

/** A copy. */
export function columnRange(x: Matrix, first: number, count: number): Matrix {
  const part = matrix(x.rows, count);
  for (let row = 0, at = first; row < x.rows; row++, at += x.columns) {
    part.values.set(x.values.subarray(at, at + count), row * count);
  }
  return part;
}

/** Adds `part` to the columns of `x` from `first` on, in place. */
export function addToColumns(x: Matrix, first: number, { rows, columns, values }: Matrix): Matrix {
  for (let row = 0, at = first; row < rows; row++, at += x.columns) {
    for (let i = 0; i < columns; i++) x.values[at + i] += values[row * columns + i];
  }
  return x;
}

export function sideBySide(parts: Matrix[]): Matrix {
  const whole = matrix(parts[0].rows, parts.reduce((sum, { columns }) => sum + columns, 0));
  parts.reduce((first, part) => (addToColumns(whole, first, part), first + part.columns), 0);
  return whole;
}

/** The same values, in rows of another length. */
export function reshaped({ values }: Matrix, columns: number): Matrix {
  return matrix(values.length / columns, columns, values);
}

/** Value by value. */
export function times(a: Matrix, b: Matrix): Matrix {
  const product = matrix(a.rows, a.columns);
  for (let i = 0; i < a.values.length; i++) product.values[i] = a.values[i] * b.values[i];
  return product;
}
