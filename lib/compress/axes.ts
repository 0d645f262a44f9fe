import { indices, matrix, select } from "../math/matrix.ts";
import type { Axis, TensorSpec } from "../model/block.ts";

/** A tensor with only the given indices of some axes, in the order given. */
export function selectAlong(
  { dims, axes, experts }: TensorSpec,
  values: Float32Array,
  picks: Partial<Record<Axis, number[]>>,
): Float32Array {
  const [rows, columns] = axes.map((axis) => picks[axis]);
  if (!rows && !columns) return values;
  const { count = 1 } = experts ?? {};
  const ofAll = rows &&
    indices(0, count).flatMap((expert) => rows.map((row) => expert * dims[0] / count + row));
  return select(matrix(dims[0], dims[1] ?? 1, values), ofAll, columns).values;
}
