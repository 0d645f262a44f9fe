// Builds and loads kernels.c, whose structs these are. An address is a plain number.
import { struct } from "../../base/c_struct.ts";
import { InputError } from "../../base/errors.ts";
import { shippedPath } from "../../base/paths.ts";
import { compileLibrary, CompilerError } from "../../host/c_compiler.ts";

const [address, int, float] = ["i64", "i64", "f32"] as const;

const OPERAND = { at: address, rows: int, columns: int, stride: int, quantized: int, across: int };
const DROPOUT = { dropoutShare: float, dropoutSeed: "i32" } as const;
const UPDATE = {
  plane: int,
  ...{ gradientFactor: float, beta1: float, beta2: float, rate: float },
  ...{ epsilon: float, kept: float },
};

export type Update = Record<keyof typeof UPDATE, number>;

/** In the order of OPERATIONS. */
export const OPERATIONS = {
  pack: struct({ ...OPERAND, out: address }),
  multiply: struct({
    ...OPERAND,
    ...{ left: address, bias: address, out: address, count: int, adds: int },
    ...UPDATE,
  }),
  outer: struct({
    ...OPERAND,
    ...{ panels: address, out: address, squares: address, inputs: int, outStride: int, adds: int },
  }),
  step: struct({ at: address, indices: address, count: int, stride: int, ...UPDATE }),
  squares: struct({ at: address, indices: address, out: address, count: int, stride: int }),
  quantize: struct({ ...OPERAND, out: address }),
  gather: struct({
    ...OPERAND,
    ...{ indices: address, out: address, count: int, adds: int, factor: float },
  }),
  scatter: struct({
    ...OPERAND,
    ...{ indices: address, out: address, outStride: int, cleared: int, factor: float },
  }),
  combine: struct({ x: address, times: address, out: address, count: int, adds: int, ...DROPOUT }),
  sums: struct({
    ...{ x: address, times: address, starts: address, out: address },
    ...{ count: int, columns: int, adds: int },
  }),
  normalize: struct({
    ...{ gain: address, bias: address, width: int, epsilon: float },
    ...{ x: address, units: address, inverses: address, out: address },
    ...{ count: int, back: int, adds: int },
  }),
  activate: struct({
    ...{ x: address, up: address, out: address, slopes: address, upSlopes: address },
    ...{ count: int, activation: int },
  }),
  rotate: struct({
    ...{ x: address, positions: address, cosines: address, sines: address },
    ...{ count: int, heads: int, width: int, pairs: int, sign: float },
  }),
  attend: struct({
    ...{ q: address, k: address, v: address, gradient: address, out: address },
    ...{ heads: int, kvHeads: int, width: int, windowTokens: int, scale: float },
    ...DROPOUT,
    ...{ rows: address, starts: address, ownStarts: address, kOut: address, vOut: address },
    ...{ count: int, longest: int },
  }),
  crossEntropy: struct({
    ...{ logits: address, targets: address, probabilities: address, weights: address },
    ...{ losses: address, best: address, count: int, columns: int, choices: int },
  }),
};

export const OPERATION_BYTES = 24 * 8;
export const ACTIVATIONS = { silu: 0, gelu_tanh: 1, gelu_erf: 2 };
/** Of a quantized matrix. */
export const [BLOCK_VALUES, BLOCK_BYTES] = [32, 36];
/** The rows of a gradient that share one sum of squares. */
export const GRADIENT_ROWS = 32;

const RUN_TAPE = { parameters: ["pointer", "buffer", "i32"], result: "bool" } as const;
const FUNCTIONS = {
  panel_lines: { parameters: [], result: "i32" },
  packed_line_bytes: { parameters: ["i32"], result: "i32" },
  reserve_memory: { parameters: ["usize"], result: "pointer" },
  release_memory: { parameters: ["pointer", "usize"], result: "void" },
  start_runner: { parameters: ["i32"], result: "pointer" },
  stop_runner: { parameters: ["pointer"], result: "void" },
  run_tape: RUN_TAPE,
  run_tape_aside: { ...RUN_TAPE, name: "run_tape", nonblocking: true },
} as const;

export type Kernels = Deno.DynamicLibrary<typeof FUNCTIONS>["symbols"];

let loaded: Promise<Kernels> | undefined;

export function loadKernels(): Promise<Kernels> {
  const folders = [shippedPath("lib", "train", "network"), shippedPath("lib", "math")];
  const source = shippedPath("lib", "train", "network", "kernels.c");
  return loaded ??= compileLibrary({ source, folders }).then(
    (library) => Deno.dlopen(library, FUNCTIONS).symbols,
    (error) => {
      if (!(error instanceof CompilerError)) throw error;
      throw new InputError(`Training needs a C compiler, and ${error.message}`);
    },
  );
}
