import { seededRandom } from "../../base/random.ts";
import { type Matrix, matrix } from "../../math/matrix.ts";

export function randomMatrix(rows: number, columns: number, seed: number): Matrix {
  const random = seededRandom(seed);
  return matrix(
    rows,
    columns,
    Float32Array.from({ length: rows * columns }, () => 2 * random() - 1),
  );
}

/** The textbook product, in f64, as an oracle for the kernels. */
export function plainProduct(a: Matrix, b: Matrix, transposeA = false): Matrix {
  const [rows, inner] = transposeA ? [a.columns, a.rows] : [a.rows, a.columns];
  const sums = new Float64Array(rows * b.columns);
  for (let row = 0; row < rows; row++) {
    for (let k = 0; k < inner; k++) {
      const factor = a.values[transposeA ? k * rows + row : row * inner + k];
      for (let i = 0; i < b.columns; i++) {
        sums[row * b.columns + i] += factor * b.values[k * b.columns + i];
      }
    }
  }
  return matrix(rows, b.columns, new Float32Array(sums));
}
