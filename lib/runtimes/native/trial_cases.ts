// Small calls that between them reach the kernels' loops, for a trial of a vector path.
import { ggmlType } from "../gguf/types.ts";
import { WEIGHT_TYPES } from "./abi.ts";
import { boundedCopies } from "./bounded.ts";
import { normalization, type Operation, product } from "./operations.ts";
import { filledMatrix, randomFloats, randomWeights } from "./random_weights.ts";
import type { Workspace } from "./workspace.ts";

/** As `BUILT_TYPES` in kernels/layout.h. */
const SAMPLE_TYPE = "Q4_K";
/** One token has a loop of its own, and 35 take AMX twice over, with a rest. */
const TOKEN_COUNTS = [1, 7, 35];
const [ROWS, COLUMNS] = [40, 512];

export interface Case {
  name: string;
  run(workspace: Workspace, random: () => number): Float32Array;
}

function onBatches(operation: Operation, outputWidth: number, random: () => number): Float32Array {
  return Float32Array.from(TOKEN_COUNTS.flatMap((tokens) => {
    const output = new Float32Array(tokens * outputWidth);
    operation(randomFloats(tokens * COLUMNS, random), output, tokens);
    return [...output];
  }));
}

function matrixOf(name: string, workspace: Workspace, random: () => number) {
  const type = ggmlType(name);
  return filledMatrix(workspace, type, randomWeights(type, ROWS * COLUMNS, random), COLUMNS);
}

function productCase(type: string): Case {
  return {
    name: `a product in ${type}`,
    run(workspace, random) {
      const matrices = [matrixOf(type, workspace, random)];
      return onBatches(product(workspace, matrices, { activation: "silu" }), ROWS, random);
    },
  };
}

const OTHER_CASES: Case[] = [{
  name: "an encoder's product",
  run(workspace, random) {
    const matrices = boundedCopies(workspace, [{ matrix: matrixOf("F32", workspace, random) }]);
    return onBatches(product(workspace, matrices, { activation: "gelu_erf" }), ROWS, random);
  },
}, {
  name: "a norm",
  run(workspace, random) {
    const norm = { weight: randomFloats(COLUMNS, random), epsilon: 1e-5, centers: true };
    return onBatches(normalization(workspace, norm), COLUMNS, random);
  },
}];

export function trialCases(isSample: boolean): Case[] {
  if (isSample) return [productCase(SAMPLE_TYPE)];
  return [...WEIGHT_TYPES.map(productCase), ...OTHER_CASES];
}
