// Lays an encoder out for kernels/encoder.c, and shares the sequences of a pass among the threads.
import { Buffer } from "node:buffer";
import { sum } from "../../math/stats.ts";
import { type EncoderShape, encoderTensors } from "../../model/encoder.ts";
import type { Sequence } from "../encoder_engine.ts";
import { ENCODER, ENCODER_LAYER, ENCODER_QUERIES, MAX_ENCODER_HEAD_WIDTH } from "./abi.ts";
import { MAX_SIDE, PASS_TOKENS, SHARE } from "./abi.ts";
import { check, isCount } from "./matrix.ts";
import { normStruct, type ProductOptions, productStruct, roundedInputBytes } from "./operations.ts";
import type { Linear, WeightLoader } from "./weights.ts";
import type { Workspace } from "./workspace.ts";

/** Threads with a share each never wait for one another, which is worth so much unevenness. */
const MOST_OVER_EVEN = 1.2;

export interface EncoderRoom {
  threads: number;
  /** A pool of one thread. */
  alone: Deno.PointerValue;
  /** Of a pass. */
  mostTokens: number;
}

/** The pass gives each sequence's last hidden states, which the next pass overwrites. */
export function planEncoderPass(
  shape: EncoderShape,
  weights: WeightLoader,
  workspace: Workspace,
  { threads, alone, mostTokens }: EncoderRoom,
): (sequences: readonly Sequence[]) => Float32Array[] {
  const { width, headWidth, normEpsilon: epsilon } = shape;
  const headsWidth = headWidth * Math.max(...shape.layers.map(({ heads }) => heads));
  const mlpWidth = Math.max(...shape.layers.map((layer) => layer.mlpWidth));
  check(isCount(headWidth, MAX_ENCODER_HEAD_WIDTH), `heads of width ${headWidth}`);
  check(isCount(3 * headsWidth, MAX_SIDE), "so many heads");
  const specs = new Map(encoderTensors(shape).map((spec) => [spec.name, spec]));
  const specsOf = (module: string): Linear => [
    specs.get(`${module}.weight`)!,
    specs.get(`${module}.bias`)!,
  ];
  const norm = (module: string) => {
    const [weight, bias] = specsOf(module).map((spec) => weights.vector(spec));
    return workspace.hold(normStruct(workspace, { weight, bias, epsilon, centers: true }));
  };
  const linear = (modules: string[], options: ProductOptions, inputNorm?: string) => {
    const linears = modules.map(specsOf);
    const gains = inputNorm ? weights.vector(specsOf(inputNorm)[0]) : undefined;
    const matrices = linears.every(([weight]) => weights.isQuantized(weight))
      ? weights.boundedMatrices(linears, gains)
      : linears.map((each) => weights.matrix(...each));
    return workspace.hold(productStruct(workspace, matrices, options));
  };
  const activation = shape.activation === "gelu_erf" ? "gelu_erf" : "gelu";
  const layers = shape.layers.map(({ heads }, layer) => {
    const own = (module: string) => `blk.${layer}.${module}`;
    const lastNorm = layer ? `blk.${layer - 1}.layer_output_norm` : "token_embd_norm";
    return ENCODER_LAYER.fill({
      project: linear(["attn_q", "attn_k", "attn_v"].map(own), {}, lastNorm),
      merge: linear([own("attn_output")], { adds: true }),
      attention_norm: norm(own("attn_output_norm")),
      up: linear([own("ffn_up")], { activation }, own("attn_output_norm")),
      down: linear([own("ffn_down")], { adds: true }),
      mlp_norm: norm(own("layer_output_norm")),
      heads,
      head_width: headWidth,
    });
  });
  const encoder = ENCODER.fill({
    first_norm: norm("token_embd_norm"),
    layers: workspace.hold(joined(layers)),
    layer_count: layers.length,
    alone,
  });

  const smallTable = (module: string) => {
    const [spec] = specsOf(module);
    const table = spec && weights.matrix(spec);
    return Array.from({ length: table?.rows ?? 1 }, (_, row) => {
      const values = new Float32Array(width);
      table?.readRow(row, values);
      return values;
    });
  };
  const tokenTable = weights.matrix(specsOf("token_embd")[0]);
  const [positions, tokenTypes] = ["position_embd", "token_types"].map(smallTable);
  function embed({ tokens, types }: Sequence, states: Float32Array<ArrayBuffer>): void {
    for (let place = 0; place < tokens.length; place++) {
      const row = states.subarray(place * width, (place + 1) * width);
      const [position, type] = [positions[place], tokenTypes[types?.[place] ?? 0]];
      if (!position || !type) check(false, `a token of type ${types?.[place]} at ${place}`);
      tokenTable.readRow(tokens[place], row);
      for (let i = 0; i < width; i++) row[i] += position[i] + type[i];
    }
  }

  const shares = Array.from({ length: threads }, (_, index) => {
    const tokens = index ? Math.ceil(MOST_OVER_EVEN * mostTokens / threads) : mostTokens;
    const [states, runs] = [workspace.floats(tokens * width), new Int32Array(4 * tokens)];
    const struct = SHARE.fill({
      states: workspace.hold(states),
      qkv: workspace.allocate(4 * tokens * 3 * headsWidth),
      mixed: workspace.allocate(4 * tokens * headsWidth),
      mlp: workspace.allocate(4 * PASS_TOKENS * mlpWidth),
      blocks: workspace.allocate(roundedInputBytes(Math.max(width, headsWidth, mlpWidth))),
      runs: workspace.hold(runs),
    });
    return { states, runs, struct };
  });
  const [shareStructs, runCounts] = [joined(shares.map((s) => s.struct)), new Int32Array(threads)];

  return (sequences) => {
    const lengths = sequences.map(({ tokens }) => tokens.length);
    const fits = isCount(sum(lengths), mostTokens) && !lengths.includes(0);
    if (!fits) check(false, `sequences of ${lengths} tokens, with room for ${mostTokens}`);
    const groups = evenGroups(lengths, threads);
    const results: Float32Array[] = [];
    groups.forEach((group, index) => {
      const { states, runs } = shares[index];
      let [start, count] = [0, 0];
      for (const at of group) {
        const length = lengths[at];
        embed(
          sequences[at],
          results[at] = states.subarray(start * width, (start + length) * width),
        );
        for (let first = 0; first < length; first += ENCODER_QUERIES) {
          const queries = Math.min(ENCODER_QUERIES, length - first);
          runs.set([start + first, queries, start, length], 4 * count++);
        }
        start += length;
      }
      runCounts[index] = count;
    });
    workspace.library.encode(workspace.pool, encoder, shareStructs, runCounts, groups.length);
    return results;
  };
}

/** The places of the sequences in a group for each thread, or in one if those would be uneven. */
function evenGroups(lengths: number[], threads: number): number[][] {
  const groups = Array.from({ length: threads }, () => ({ tokens: 0, places: [] as number[] }));
  for (const at of [...lengths.keys()].sort((a, b) => lengths[b] - lengths[a])) {
    const least = groups.reduce((a, b) => b.tokens < a.tokens ? b : a);
    least.tokens += lengths[at];
    least.places.push(at);
  }
  const most = MOST_OVER_EVEN * sum(lengths) / threads;
  const isEven = groups.every(({ tokens }) => tokens && tokens <= most);
  return isEven ? groups.map(({ places }) => places) : [[...lengths.keys()]];
}

function joined(structs: Uint8Array[]): Uint8Array<ArrayBuffer> {
  return new Uint8Array(Buffer.concat(structs));
}
