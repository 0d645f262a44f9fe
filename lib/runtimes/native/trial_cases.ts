// Small calls that between them reach the kernels' loops, for a trial of a vector path.
import { seededRandom } from "../../base/random.ts";
import type { DeltaHeads, TensorSpec } from "../../model/block.ts";
import { elementCount, type Shape } from "../../model/transformer.ts";
import { ggmlType } from "../gguf/types.ts";
import { CACHE_TYPES, WEIGHT_TYPES } from "./abi.ts";
import { attention } from "./attention.ts";
import { boundedCopies } from "./bounded.ts";
import { PagedCache } from "./cache.ts";
import { normalization, type Operation, product } from "./operations.ts";
import type { Library } from "./paths.ts";
import { filledMatrix, randomFloats, randomWeights } from "./random_weights.ts";
import { recurrence, recurrentSublayers, stateShapes } from "./recurrence.ts";
import { RecurrentState } from "./recurrent_state.ts";
import { Workspace } from "./workspace.ts";

/** As `BUILT_TYPES` in kernels/layout.h. */
const SAMPLE_TYPE = "Q4_K";
/** One token has a loop of its own, and 35 take AMX twice over, with a rest. */
const TOKEN_COUNTS = [1, 7, 35];
/** Paths add floats in different orders. This is a share of the largest output. */
const TOLERANCE = 5e-3;
const [ROWS, COLUMNS] = [40, 512];

interface Case {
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

function attentionCase(cache_type: keyof typeof CACHE_TYPES): Case {
  return {
    name: `attention with a cache in ${cache_type}`,
    run(workspace, random) {
      const [heads, kvHeads, headWidth] = [4, 2, COLUMNS / 8];
      const settings = { sequences: 1, context_tokens: 64, cache_type };
      const cache = new PagedCache(workspace, [{ kvHeads, headWidth }], settings);
      const attend = attention(workspace, cache.layers[0], { heads, scale: 0.5, headNorms: [] });
      const appendAndAttend: Operation = (input, output, tokens) => {
        for (let index = 0; index < tokens; index++) cache.append(0, index);
        attend(input, output, tokens);
      };
      return onBatches(appendAndAttend, heads * headWidth, random);
    },
  };
}

function recurrenceCase(name: string, delta?: DeltaHeads): Case {
  const sizes = { vocabSize: 1, width: 40, headWidth: 2, contextTokens: 64, normEpsilon: 1e-6 };
  const layers = [{ heads: 0, kvHeads: 0, mlpWidth: 1 }];
  const shape: Shape = {
    ...sizes,
    family: "lfm2",
    tiedHead: true,
    layers,
    recurrence: { taps: 4, delta },
  };
  return {
    name,
    run(workspace, random) {
      const cache = new PagedCache(workspace, [], {
        sequences: 1,
        context_tokens: 64,
        cache_type: "f32",
      });
      const state = new RecurrentState(workspace, cache, stateShapes(workspace.library, shape), 1);
      const [sublayer] = recurrentSublayers(shape);
      const read = (spec: TensorSpec) =>
        randomFloats(elementCount(spec), random).map((x) => -x * x);
      const norm = {
        weight: randomFloats(delta?.headWidth ?? 1, random),
        epsilon: 1,
        centers: false,
      };
      const recur = recurrence(workspace, [state, 0], sublayer, read, norm);
      const appendAndRecur: Operation = (input, output, tokens) => {
        for (let index = 0; index < tokens; index++) cache.append(0, index);
        state.beginPass(tokens, []);
        recur(input, output, tokens);
      };
      return onBatches(appendAndRecur, sublayer.hiddenWidth, random);
    },
  };
}

const OTHER_CASES: Case[] = [
  recurrenceCase("a short convolution"),
  recurrenceCase("a delta rule", { keyHeads: 1, valueHeads: 2, headWidth: 72 }),
  {
    name: "an encoder's product",
    run(workspace, random) {
      const matrices = boundedCopies(workspace, [{ matrix: matrixOf("F32", workspace, random) }]);
      return onBatches(product(workspace, matrices, { activation: "gelu_erf" }), ROWS, random);
    },
  },
  {
    name: "a norm",
    run(workspace, random) {
      const norm = { weight: randomFloats(COLUMNS, random), epsilon: 1e-5, centers: true };
      return onBatches(normalization(workspace, norm), COLUMNS, random);
    },
  },
];

function trialCases(isSample: boolean): Case[] {
  if (isSample) return [productCase(SAMPLE_TYPE)];
  const cacheTypes = Object.keys(CACHE_TYPES) as (keyof typeof CACHE_TYPES)[];
  return [...WEIGHT_TYPES.map(productCase), ...cacheTypes.map(attentionCase), ...OTHER_CASES];
}

function outputOf(library: Library, { run }: Case): Float32Array {
  using workspace = new Workspace(library, 1);
  return run(workspace, seededRandom(1));
}

function agrees(each: Case, tried: Library, reference: Library): boolean {
  const [actual, expected] = [tried, reference].map((library) => outputOf(library, each));
  const largest = expected.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  return expected.every((value, i) => Math.abs(actual[i] - value) <= TOLERANCE * largest);
}

/** Null if there is none. A sample build has only one product. */
export function firstDifference(
  tried: Library,
  reference: Library,
  isSample: boolean,
): string | null {
  const wrong = trialCases(isSample).find((each) => !agrees(each, tried, reference));
  return wrong ? `${wrong.name} differs from that of plain C` : null;
}
