// The kernels as functions over rows of floats, one row for each token.
import { Buffer } from "node:buffer";
import {
  ACTIVATIONS,
  GROUP_COLUMNS,
  INPUT_GROUP_BYTES,
  MAX_SIDE,
  NORM,
  PASS_TOKENS,
  PRODUCT,
} from "./abi.ts";
import { check, type Factor, isCount, type Matrix } from "./matrix.ts";
import type { Workspace } from "./workspace.ts";

export type Rows = Float32Array<ArrayBuffer>;
export type Operation = (input: Rows, output: Rows, tokens: number) => void;

export function operation(
  workspace: Workspace,
  kernel: "multiply" | "normalize" | "attend" | "apply_slices",
  struct: Uint8Array,
  inputWidth: number,
  outputWidth: number,
): Operation {
  check(isCount(inputWidth, MAX_SIDE) && isCount(outputWidth, MAX_SIDE), `rows so wide`);
  const [call, pool, pointer] = [workspace.library[kernel], workspace.pool, workspace.hold(struct)];
  return (input, output, tokens) => {
    const room = Math.min(PASS_TOKENS, input.length / inputWidth, output.length / outputWidth);
    if (!isCount(tokens, room)) check(false, `${tokens} tokens, with room for ${room}`);
    call(pool, pointer, input, output, tokens);
  };
}

export interface ProductOptions {
  /** The activation is taken of this matrix's output, and multiplies that of the one other. */
  gate?: Matrix;
  activation?: keyof typeof ACTIVATIONS;
  /** Whether to add to what the output holds. */
  adds?: boolean;
}

/** The matrices read the same input, and their outputs lie side by side. */
export function product(
  workspace: Workspace,
  matrices: Factor[],
  options?: ProductOptions,
): Operation {
  const rows = matrices.reduce((sum, matrix) => sum + matrix.rows, 0);
  const struct = productStruct(workspace, matrices, options);
  return operation(workspace, "multiply", struct, matrices[0].columns, rows);
}

/** The room that a product needs for its rounded inputs. */
export function roundedInputBytes(columns: number): number {
  return PASS_TOKENS * Math.ceil(columns / GROUP_COLUMNS) * INPUT_GROUP_BYTES;
}

export function productStruct(
  workspace: Workspace,
  matrices: Factor[],
  { gate, activation = "none", adds = false }: ProductOptions = {},
): Uint8Array {
  const { columns, inputFactors } = matrices[0];
  const all: Factor[] = gate ? [...matrices, gate] : matrices;
  check(
    all.every((m) => m.columns === columns && m.inputFactors === inputFactors),
    "unequal inputs",
  );
  check(
    !gate || (matrices.length === 1 && gate.rows === matrices[0].rows),
    "a gate of another shape",
  );
  return PRODUCT.fill({
    matrices: workspace.hold(new Uint8Array(Buffer.concat(matrices.map(({ struct }) => struct)))),
    count: matrices.length,
    gate: workspace.hold(gate?.struct),
    activation: ACTIVATIONS[activation],
    adds,
    input_factors: workspace.hold(inputFactors),
    blocks: workspace.scratch(roundedInputBytes(columns)),
  });
}

export interface Norm {
  weight: Float32Array;
  bias?: Float32Array;
  epsilon: number;
  /** A layer norm takes the mean out first. */
  centers: boolean;
}

export function normStruct(
  workspace: Workspace,
  { weight, bias, ...rest }: Norm,
  adds = false,
): Uint8Array {
  check((bias ?? weight).length === weight.length, "a norm whose bias has another length");
  const pointers = { weight: workspace.hold(weight), bias: workspace.hold(bias) };
  return NORM.fill({ ...pointers, ...rest, width: weight.length, adds });
}

export function normalization(workspace: Workspace, norm: Norm, adds = false): Operation {
  const width = norm.weight.length;
  return operation(workspace, "normalize", normStruct(workspace, norm, adds), width, width);
}
