// Runs an encoder on Lathe's engine. The sequences of a pass lie end to end, with no padding.
import { type EncoderShape, encoderTensors } from "../../model/encoder.ts";
import type { EncoderEngine, EncoderOptions, Pooling, Sequence } from "../encoder_engine.ts";
import { readEncoderLayout } from "../gguf/encoder_file.ts";
import type { GgufFile } from "../gguf/file.ts";
import type { TensorPlace } from "../gguf/layout.ts";
import { MAX_ENCODER_HEAD_WIDTH, PASS_TOKENS, WEIGHT_TYPES } from "./abi.ts";
import { loadLibrary, whyNoKernels } from "./library.ts";
import { check } from "./matrix.ts";
import {
  normalization,
  product,
  type ProductOptions,
  type Rows,
  sequenceAttention,
} from "./operations.ts";
import { type Linear, WeightLoader } from "./weights.ts";
import { Workspace } from "./workspace.ts";

/** A multiple of the tokens that the products take at a time. */
const RUN_TOKENS = PASS_TOKENS - PASS_TOKENS % 6;

/** Nothing if the engine can run the file here. */
export async function whyNotNativeEncoder(file: GgufFile): Promise<string | undefined> {
  const { shape, reason } = readEncoderLayout(file);
  if (!shape) return reason;
  if (shape.headWidth > MAX_ENCODER_HEAD_WIDTH) {
    return `its heads are ${shape.headWidth} wide, over ${MAX_ENCODER_HEAD_WIDTH}`;
  }
  const foreign = file.tensors.find(({ type }) => !WEIGHT_TYPES.includes(type.name));
  return foreign ? `its ${foreign.name} is in ${foreign.type.name}` : await whyNoKernels();
}

/** Takes a file that `whyNotNativeEncoder` has passed. */
export async function loadNativeEncoder(
  file: GgufFile,
  { threads, pooling, contextTokens }: EncoderOptions,
): Promise<EncoderEngine> {
  const { shape, places } = readEncoderLayout(file) as Layout;
  using stack = new DisposableStack();
  const workspace = stack.use(new Workspace(await loadLibrary(), threads));
  const forward = planForwardPass({ shape, places }, workspace, contextTokens);
  stack.move();
  const { width, vocabSize } = shape;
  return {
    width,
    vocabSize,
    pass(sequences) {
      if (workspace.disposed) throw new Error("The encoder was used after it was closed");
      const states = forward(sequences);
      let end = 0;
      return sequences.map(({ tokens }) =>
        pooled(states.subarray(end, end += tokens.length * width), width, pooling)
      );
    },
    [Symbol.dispose]: () => workspace[Symbol.dispose](),
  };
}

interface Layout {
  shape: EncoderShape;
  places: Map<string, TensorPlace>;
}

/** The pass gives the last hidden states, which the next pass overwrites. */
function planForwardPass(
  { shape, places }: Layout,
  workspace: Workspace,
  mostTokens: number,
): (sequences: readonly Sequence[]) => Rows {
  const { width, headWidth, activation, normEpsilon: epsilon } = shape;
  const specs = new Map(encoderTensors(shape).map((spec) => [spec.name, spec]));
  const [weightOf, biasOf] = ["weight", "bias"].map((part) => (module: string) =>
    specs.get(`${module}.${part}`)!
  );
  using weights = new WeightLoader(workspace, places);
  const norm = (module: string) => {
    const [weight, bias] = [weightOf(module), biasOf(module)].map((spec) => weights.vector(spec));
    return normalization(workspace, { weight, bias, epsilon, centers: true });
  };
  const linear = (modules: string[], inputNorm?: string, options?: ProductOptions) => {
    const linears = modules.map((each): Linear => [weightOf(each), biasOf(each)]);
    const isQuantized = linears.every(([{ name }]) => places.get(name)!.type.blockSize > 1);
    const gains = inputNorm ? weights.vector(weightOf(inputNorm)) : undefined;
    const matrices = isQuantized
      ? weights.boundedMatrices(linears, gains)
      : linears.map((each) => weights.matrix(...each));
    return product(workspace, matrices, options);
  };
  const smallTable = (module: string) => {
    if (!weightOf(module)) return [new Float32Array(width)];
    const table = weights.matrix(weightOf(module));
    return Array.from({ length: table.rows }, (_, row) => {
      const values = new Float32Array(width);
      table.readRow(row, values);
      return values;
    });
  };

  const tokenTable = weights.matrix(weightOf("token_embd"));
  const [positions, tokenTypes] = ["position_embd", "token_types"].map(smallTable);
  const firstNorm = norm("token_embd_norm");
  const layers = shape.layers.map(({ heads }, layer) => {
    const own = (module: string) => `blk.${layer}.${module}`;
    const lastNorm = layer ? `blk.${layer - 1}.layer_output_norm` : "token_embd_norm";
    return {
      headsWidth: heads * headWidth,
      project: linear(["attn_q", "attn_k", "attn_v"].map(own), lastNorm),
      attend: sequenceAttention(workspace, heads, headWidth),
      merge: linear([own("attn_output")], undefined, { adds: true }),
      attentionNorm: norm(own("attn_output_norm")),
      up: linear([own("ffn_up")], own("attn_output_norm"), {
        activation: activation === "gelu_erf" ? activation : "gelu",
      }),
      down: linear([own("ffn_down")], undefined, { adds: true }),
      mlpNorm: norm(own("layer_output_norm")),
    };
  });
  const widestHeads = Math.max(...layers.map(({ headsWidth }) => headsWidth));
  const [states, qkv, mixed] = [width, 3 * widestHeads, widestHeads]
    .map((each) => workspace.floats(mostTokens * each));
  const mlp = workspace.floats(RUN_TOKENS * Math.max(...shape.layers.map((l) => l.mlpWidth)));

  function embed(sequences: readonly Sequence[]): number {
    let count = 0;
    for (const { tokens, types } of sequences) {
      for (let place = 0; place < tokens.length; place++) {
        const row = states.subarray(count * width, ++count * width);
        const [position, type] = [positions[place], tokenTypes[types?.[place] ?? 0]];
        if (!position || !type) check(false, `a token of type ${types?.[place]} at ${place}`);
        tokenTable.readRow(tokens[place], row);
        for (let i = 0; i < width; i++) row[i] += position[i] + type[i];
      }
    }
    return count;
  }

  return (sequences) => {
    const total = embed(sequences);
    const lengths = sequences.map(({ tokens }) => tokens.length);
    // All but attention takes a run of tokens at a time, whose rows then stay in the CPU's cache.
    const runTokens = 6 * Math.ceil(total / Math.ceil(total / RUN_TOKENS) / 6);
    const inRuns = (work: (x: Rows, first: number, tokens: number) => void) => {
      for (let first = 0; first < total; first += runTokens) {
        work(states.subarray(first * width), first, Math.min(runTokens, total - first));
      }
    };
    inRuns((x, _, tokens) => firstNorm(x, x, tokens));
    for (const { headsWidth, ...layer } of layers) {
      inRuns((x, first, tokens) => layer.project(x, qkv.subarray(first * 3 * headsWidth), tokens));
      layer.attend(qkv, mixed, lengths);
      inRuns((x, first, tokens) => {
        layer.merge(mixed.subarray(first * headsWidth), x, tokens);
        layer.attentionNorm(x, x, tokens);
        layer.up(x, mlp, tokens);
        layer.down(mlp, x, tokens);
        layer.mlpNorm(x, x, tokens);
      });
    }
    return states;
  };
}

function pooled(states: Float32Array, width: number, pooling: Pooling): Float32Array {
  if (pooling === "none") return states.slice();
  if (pooling !== "mean") return pooling === "cls" ? states.slice(0, width) : states.slice(-width);
  const mean = new Float32Array(width);
  const share = width / states.length;
  for (let start = 0; start < states.length; start += width) {
    for (let i = 0; i < width; i++) mean[i] += share * states[start + i];
  }
  return mean;
}
