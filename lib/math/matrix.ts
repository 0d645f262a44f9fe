/** Row-major. */
export interface Matrix {
  rows: number;
  columns: number;
  values: Float32Array;
}

export function matrix(rows: number, columns: number, values?: Float32Array): Matrix {
  return { rows, columns, values: values ?? new Float32Array(rows * columns) };
}

/** Rows `from` up to `to`, as a view. */
export function rowRange({ columns, values }: Matrix, from: number, to: number): Matrix {
  return matrix(to - from, columns, values.subarray(from * columns, to * columns));
}

/** A copy of the chosen rows and columns, in the order given. Left out, all are chosen. */
export function select(
  from: Matrix,
  rows?: ArrayLike<number>,
  columns?: ArrayLike<number>,
): Matrix {
  const result = matrix(rows?.length ?? from.rows, columns?.length ?? from.columns);
  const [source, target] = [from.values, result.values];
  const picked = columns && Int32Array.from(columns);
  for (let row = 0, at = 0; row < result.rows; row++, at += result.columns) {
    const start = (rows ? rows[row] : row) * from.columns;
    if (!picked) target.set(source.subarray(start, start + from.columns), at);
    else for (let i = 0; i < picked.length; i++) target[at + i] = source[start + picked[i]];
  }
  return result;
}

export function indices(from: number, to: number): number[] {
  return Array.from({ length: to - from }, (_, index) => from + index);
}

/** `stride` is the distance between the rows of `matrix`. Works in tiles that stay in cache. */
export function transpose(
  matrix: Float32Array,
  rows: number,
  columns: number,
  stride = columns,
): Float32Array {
  const result = new Float32Array(rows * columns);
  for (let top = 0; top < rows; top += 16) {
    const bottom = Math.min(rows, top + 16);
    for (let column = 0; column < columns; column++) {
      for (let row = top; row < bottom; row++) {
        result[column * rows + row] = matrix[row * stride + column];
      }
    }
  }
  return result;
}

/** Adds `factor` times the start of `update` to `x`, in place. */
export function addTo(x: Matrix, update: Matrix, factor = 1): Matrix {
  const [values, added] = [x.values, update.values];
  for (let i = 0; i < values.length; i++) values[i] += factor * added[i];
  return x;
}

export function addToRows(x: Matrix, row: Float32Array, sign: number): Matrix {
  const { columns, values } = x;
  for (let at = 0; at < values.length; at += columns) {
    for (let i = 0; i < columns; i++) values[at + i] += sign * row[i];
  }
  return x;
}

export function columnSquares(matrices: Matrix[]): Float32Array {
  const sums = new Float64Array(matrices[0].columns);
  for (const { columns, values } of matrices) {
    for (let at = 0; at < values.length; at += columns) {
      for (let i = 0; i < columns; i++) sums[i] += values[at + i] * values[at + i];
    }
  }
  return new Float32Array(sums);
}

export function subtractOuter(x: Matrix, left: Float32Array, right: Float32Array): Matrix {
  const { rows, columns, values } = x;
  for (let row = 0; row < rows; row++) {
    for (let i = 0; i < columns; i++) values[row * columns + i] -= left[row] * right[i];
  }
  return x;
}

export function scaleRows(x: Matrix, factors: ArrayLike<number>): Matrix {
  const { rows, columns, values } = x;
  for (let row = 0; row < rows; row++) {
    const factor = factors[row];
    for (let at = row * columns, end = at + columns; at < end; at++) values[at] *= factor;
  }
  return x;
}

export function scaleColumns(x: Matrix, factors: Float32Array): Matrix {
  const { columns, values } = x;
  for (let at = 0; at < values.length; at += columns) {
    for (let i = 0; i < columns; i++) values[at + i] *= factors[i];
  }
  return x;
}

/** Copies the upper triangle of a square matrix onto the lower, in place. */
export function mirror(x: Matrix): Matrix {
  const { rows: size, values } = x;
  for (let top = 0; top < size; top += 16) {
    const bottom = Math.min(size, top + 16);
    for (let column = top; column < size; column++) {
      for (let row = top, end = Math.min(bottom, column); row < end; row++) {
        values[column * size + row] = values[row * size + column];
      }
    }
  }
  return x;
}

export function diagonal({ rows, values }: Matrix): Float32Array {
  return Float32Array.from({ length: rows }, (_, i) => values[i * (rows + 1)]);
}
