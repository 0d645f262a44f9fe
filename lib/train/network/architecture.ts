// Encoders and decoders in the same terms. A module is named as its tensors are, less `.weight`.
import { InputError } from "../../base/errors.ts";
import type { Attention, Sublayer as DecoderSublayer, TensorSpec } from "../../model/block.ts";
import { type EncoderShape, encoderTensors } from "../../model/encoder.ts";
import type { Rope } from "../../model/rope.ts";
import { modelSpec, type Shape, unusualLayers } from "../../model/transformer.ts";
import type { ACTIVATIONS } from "./kernels.ts";

export interface Tensor {
  name: string;
  kind: "table" | "matrix" | "vector";
  rows: number;
  columns: number;
  /** -1 for what comes before the layers, and their count for what comes after. */
  layer: number;
}

export interface AttentionMixer {
  kind: "attention";
  heads: number;
  kvHeads: number;
  headWidth: number;
  scale: number;
  /** A token sees so many tokens up to itself. Without it, a token sees its whole sequence. */
  windowTokens?: number;
  rope?: Rope;
}

export interface MlpMixer {
  kind: "mlp";
  activation: keyof typeof ACTIVATIONS;
}

/** `x = sumNorm(x + dropout(postNorm(output(mixer(headNorms(inputs(norm(x))))))))`. */
export interface SublayerLayout {
  layer: number;
  norm?: string;
  inputs: string[];
  headNorms: string[];
  mixer: AttentionMixer | MlpMixer;
  output: string;
  postNorm?: string;
  sumNorm?: string;
}

export interface Architecture {
  width: number;
  vocabSize: number;
  /** The most tokens of a sequence. */
  positions: number;
  normEpsilon: number;
  tensors: Map<string, Tensor>;
  /** The first hidden state is the sum of a row of each. */
  tables: { name: string; by: "tokens" | "positions" | "types"; factor: number }[];
  inputNorm?: string;
  /** Attention and MLP in turn. */
  sublayers: SublayerLayout[];
  outputNorm?: string;
  /** Multiplies the last hidden state. */
  outputFactor?: number;
  /** A decoder's table of scores for tokens. */
  head?: string;
}

export function architectureOf(shape: Shape | EncoderShape): Architecture {
  return "family" in shape ? ofDecoder(shape) : ofEncoder(shape);
}

function tensorMap(tensors: (Omit<Tensor, "rows" | "columns"> & { dims: number[] })[]) {
  return new Map(tensors.map(({ name, kind, layer, dims }): [string, Tensor] => [
    name,
    { name, kind, layer, rows: dims.at(-2) ?? 1, columns: dims.at(-1)! },
  ]));
}

function ofEncoder(shape: EncoderShape): Architecture {
  const { width, vocabSize, positions, normEpsilon, headWidth, activation } = shape;
  const tensors = tensorMap(
    encoderTensors(shape).map((tensor) => (
      { ...tensor, layer: Number(/^blk\.(\d+)/.exec(tensor.name)?.[1] ?? -1) }
    )),
  );
  const tables = [
    { name: "token_embd.weight", by: "tokens", factor: 1 },
    { name: "position_embd.weight", by: "positions", factor: 1 },
    { name: "token_types.weight", by: "types", factor: 1 },
  ] as const;
  const sublayers = shape.layers.flatMap(({ heads }, layer): SublayerLayout[] => {
    const own = (role: string) => `blk.${layer}.${role}`;
    return [{
      ...{ layer, inputs: ["attn_q", "attn_k", "attn_v"].map(own), headNorms: [] },
      mixer: { kind: "attention", heads, kvHeads: heads, headWidth, scale: headWidth ** -0.5 },
      ...{ output: own("attn_output"), sumNorm: own("attn_output_norm") },
    }, {
      ...{ layer, inputs: [own("ffn_up")], headNorms: [], mixer: { kind: "mlp", activation } },
      ...{ output: own("ffn_down"), sumNorm: own("layer_output_norm") },
    }];
  });
  return {
    ...{ width, vocabSize, positions, normEpsilon, tensors, sublayers },
    tables: tables.filter(({ name }) => tensors.has(name)),
    inputNorm: "token_embd_norm",
  };
}

function ofDecoder(shape: Shape): Architecture {
  if (shape.experts) {
    throw new InputError(
      `Cannot train a mixture of experts, which this ${shape.family} model is: start from a dense one`,
    );
  }
  const lacking = unusualLayers(shape);
  if (lacking) {
    throw new InputError(
      `Cannot train this ${shape.family} model, since the trainer has no ${lacking}: start from ` +
        `a model of another family`,
    );
  }
  const { width, vocabSize, normEpsilon } = shape;
  // Queries grow only beyond this many tokens.
  const positions = Math.min(shape.contextTokens, shape.temperature?.tokens ?? Infinity);
  const spec = modelSpec(shape);
  const moduleOf = ({ weight }: { weight: TensorSpec }) => weight.name.replace(/\.weight$/, "");
  function mixerOf(sublayer: DecoderSublayer): SublayerLayout["mixer"] {
    if (sublayer.kind === "mlp") {
      return { kind: "mlp", activation: sublayer.activation === "gelu" ? "gelu_tanh" : "silu" };
    }
    const { kind, heads, kvHeads, headWidth, scale, rope, windowTokens = positions } =
      sublayer as Attention;
    return { kind, heads, kvHeads, headWidth, scale, rope, windowTokens };
  }
  const tables: Architecture["tables"] = [
    { name: spec.embedding.name, by: "tokens", factor: spec.embeddingScale },
  ];
  if (spec.positions) tables.push({ name: spec.positions.name, by: "positions", factor: 1 });
  return {
    ...{ width, vocabSize, positions, normEpsilon, tables },
    tensors: tensorMap([...spec.tensors.values()].map(({ name, kind, dims, layer }) => ({
      ...{ name, dims, kind: kind === "matrix" || kind === "vector" ? kind : "table" },
      layer: layer ?? (kind === "embedding" || kind === "positions" ? -1 : shape.layers.length),
    }))),
    sublayers: spec.sublayers.map((sublayer) => ({
      layer: sublayer.layer,
      norm: sublayer.norm && moduleOf(sublayer.norm),
      inputs: sublayer.inputs.map(moduleOf),
      headNorms: sublayer.kind === "attention" ? sublayer.headNorms.map(moduleOf) : [],
      mixer: mixerOf(sublayer),
      output: moduleOf(sublayer.output),
      postNorm: sublayer.postNorm && moduleOf(sublayer.postNorm),
    })),
    outputNorm: moduleOf(spec.outputNorm),
    outputFactor: spec.outputNorm.factor,
    head: spec.head.name,
  };
}
