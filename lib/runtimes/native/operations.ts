// The kernels as functions over rows of floats, one row for each token.
import { Buffer } from "node:buffer";
import { alignUp } from "../gguf/header.ts";
import {
  ACTIVATIONS,
  ATTENTION,
  BOUNDED_COLUMNS,
  MAX_HEAD_WIDTH,
  MAX_SIDE,
  NORM,
  PASS_TOKENS,
  PRODUCT,
  ROUNDED_INPUT_BYTES,
} from "./abi.ts";
import type { LayerCache } from "./cache.ts";
import { check, type Factor, isCount, type Matrix } from "./matrix.ts";
import type { Workspace } from "./workspace.ts";

export type Rows = Float32Array<ArrayBuffer>;
export type Operation = (input: Rows, output: Rows, tokens: number) => void;

function operation(
  workspace: Workspace,
  kernel: "multiply" | "normalize" | "attend",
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
  return PASS_TOKENS * alignUp(columns, BOUNDED_COLUMNS) * ROUNDED_INPUT_BYTES;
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

export interface AttentionOptions {
  heads: number;
  scale: number;
  windowTokens?: number;
  /** None, or the queries' and the keys'. */
  headNorms: Norm[];
  /** Each `[PASS_TOKENS, pairs]`. The caller fills them before each pass. */
  rotation?: { cos: Float32Array; sin: Float32Array };
}

/** Its input, which it overwrites, is the queries, keys and values of the cache's current pass. */
export function attention(
  workspace: Workspace,
  cache: LayerCache,
  { heads, scale, windowTokens = MAX_SIDE, headNorms, rotation }: AttentionOptions,
): Operation {
  const { kvHeads, headWidth } = cache;
  const pairs = (rotation?.cos.length ?? 0) / PASS_TOKENS;
  check(isCount(headWidth, MAX_HEAD_WIDTH), `heads of width ${headWidth}`);
  check(isCount(heads / kvHeads, MAX_SIDE), `${heads} heads on ${kvHeads} key-value heads`);
  check(isCount(windowTokens, Infinity), `a window of ${windowTokens} tokens`);
  check(headNorms.every(({ weight }) => weight.length === headWidth), "norms of another width");
  const rotates = isCount(pairs, headWidth / 2) && rotation?.sin.length === rotation?.cos.length;
  check(!rotation || rotates, `${pairs} rotated pairs in a head of ${headWidth}`);
  const [queryNorm, keyNorm] = headNorms.map((norm) => normStruct(workspace, norm));
  const struct = ATTENTION.fill({
    heads,
    kv_heads: kvHeads,
    head_width: headWidth,
    window_tokens: Math.min(windowTokens, MAX_SIDE),
    score_scale: scale,
    query_norm: workspace.hold(queryNorm),
    key_norm: workspace.hold(keyNorm),
    rotated_pairs: pairs,
    cosines: workspace.hold(rotation?.cos),
    sines: workspace.hold(rotation?.sin),
    ...cache.fields,
  });
  const widths = [(heads + 2 * kvHeads) * headWidth, heads * headWidth] as const;
  return operation(workspace, "attend", struct, ...widths);
}
