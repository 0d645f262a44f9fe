// The operations of kernels/slices.c, on slices of each token's row.
import { struct } from "../../base/c_struct.ts";
import { check } from "./matrix.ts";
import { type Norm, normStruct, type Operation, operation, type Rows } from "./operations.ts";
import type { Workspace } from "./workspace.ts";

const SLICES = struct({
  operation: "i64",
  count: "i64",
  width: "i64",
  first: "i64",
  step: "i64",
  input_width: "i64",
  norm: "pointer",
});
const OPERATIONS = { normalize: 0, multiply: 1, gate: 2 };

/** Slice `i` starts at `first + i * step` of a row of `rowWidth`. */
export interface Slices {
  rowWidth: number;
  width: number;
  first?: number;
  count?: number;
  step?: number;
}

function onSlices(
  workspace: Workspace,
  name: keyof typeof OPERATIONS,
  { rowWidth, width, first = 0, count = 1, step = width }: Slices,
  norm?: Norm,
): Operation {
  check(first >= 0 && step >= 0 && first + (count - 1) * step + width <= rowWidth, "such slices");
  const filled = SLICES.fill({
    ...{ operation: OPERATIONS[name], count, width, first, step, input_width: rowWidth },
    norm: workspace.hold(norm && normStruct(workspace, norm)),
  });
  return operation(workspace, "apply_slices", filled, rowWidth, count * width);
}

/** In place. Each slice is as wide as the norm. */
export function sliceNorms(workspace: Workspace, slices: Omit<Slices, "width">, norm: Norm) {
  const run = onSlices(workspace, "normalize", { ...slices, width: norm.weight.length }, norm);
  return (rows: Rows, tokens: number) => run(rows, rows, tokens);
}

/** Multiplies the output by the slices of the input, end to end, or as a `gate` by their sigmoids. */
export function sliceFactors(
  workspace: Workspace,
  how: "multiply" | "gate",
  slices: Slices,
): Operation {
  return onSlices(workspace, how, slices);
}
