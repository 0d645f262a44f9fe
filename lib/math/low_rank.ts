import { type Matrix, transpose } from "./matrix.ts";

/**
 * Adds `factor · left · right` to `x`, in place and synchronously. It suits a short inner
 * dimension. Swapped and transposed operands round alike.
 */
export function addLowRank(x: Matrix, left: Matrix, right: Matrix, factor = 1): Matrix {
  const { rows, columns, values } = x;
  const rank = left.columns;
  // Tiles of 4 by 2 keep their sums in registers. Rows of zeros round the operands up to whole tiles.
  const [l, r] = [new Float64Array((rows + 3) * rank), new Float64Array((columns + 1) * rank)];
  l.set(left.values);
  r.set(transpose(right.values, rank, columns));
  const add = (at: number, column: number, first: number, second: number) => {
    if (at >= values.length) return;
    values[at] += factor * first;
    if (column + 1 < columns) values[at + 1] += factor * second;
  };
  for (let row = 0; row < rows; row += 4) {
    for (let column = 0; column < columns; column += 2) {
      let a0 = 0, a1 = 0, b0 = 0, b1 = 0, c0 = 0, c1 = 0, d0 = 0, d1 = 0;
      for (let i = row * rank, j = column * rank, end = i + rank; i < end; i++, j++) {
        const a = l[i], b = l[i + rank], c = l[i + 2 * rank], d = l[i + 3 * rank];
        const r0 = r[j], r1 = r[j + rank];
        a0 += a * r0, a1 += a * r1, b0 += b * r0, b1 += b * r1;
        c0 += c * r0, c1 += c * r1, d0 += d * r0, d1 += d * r1;
      }
      const at = row * columns + column;
      add(at, column, a0, a1);
      add(at + columns, column, b0, b1);
      add(at + 2 * columns, column, c0, c1);
      add(at + 3 * columns, column, d0, d1);
    }
  }
  return x;
}
