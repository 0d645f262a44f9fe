// A model's shape, which is stored, and the description of its blocks that follows from it.
import type {
  DeltaHeads,
  Experts,
  ModelSpec,
  Role,
  Sublayer,
  Temperature,
  TensorSpec,
} from "./block.ts";
import { describe } from "./describe.ts";
import { FAMILIES, type FamilyName } from "./families.ts";
import type { Rope } from "./rope.ts";

export interface LayerShape {
  /** A layer with none is recurrent. */
  heads: number;
  kvHeads: number;
  /** With experts, that of one. */
  mlpWidth: number;
  /** A token attends to this many tokens at most, itself included. */
  windowTokens?: number;
  /** In place of the model's. `null` is no rotation. */
  rope?: Rope | null;
  /** In place of the model's. */
  headWidth?: number;
  /** The earlier layer whose keys and values it reads. */
  cacheOf?: number;
}

/** All that the arithmetic and its cost depend on, short of the weights. Plain JSON. */
export interface Shape {
  family: FamilyName;
  vocabSize: number;
  width: number;
  headWidth: number;
  contextTokens: number;
  normEpsilon: number;
  /** The output head is the token embedding, and has no tensor of its own. */
  tiedHead: boolean;
  /** Absent where positions are learned. */
  rope?: Rope;
  /** Default: one over the square root of `headWidth`. */
  attentionScale?: number;
  temperature?: Temperature;
  /** In place of the family's factor of a row that is looked up. */
  embeddingScale?: number;
  logitScale?: number;
  /** Logits become `logitCap * tanh(logit / logitCap)`. */
  logitCap?: number;
  /** Of the recurrent layers: a convolution over so many tokens, then a delta rule if there is one. */
  recurrence?: { taps: number; delta?: DeltaHeads };
  /** Of each layer's part of the per-layer embeddings. */
  layerInputWidth?: number;
  /** It has a head for multi-token prediction, whose layer is like its first of attention. */
  draftHead?: true;
  experts?: Experts;
  /** With experts: the width of a plain MLP, which files state though no layer has one. */
  denseMlpWidth?: number;
  /** In place of the family's list of the matrices that have a bias. */
  biases?: Role[];
  layers: LayerShape[];
}

/** A shape with weights that are read on demand, so memory follows a tensor and not the model. */
export interface Transformer {
  shape: Shape;
  /** Returns a fresh array, which the caller may change. */
  read(name: string): Float32Array;
}

const described = new WeakMap<Shape, ModelSpec>();

/** The result is shared among callers, and must not be changed. */
export function modelSpec(shape: Shape): ModelSpec {
  if (!described.has(shape)) described.set(shape, describe(shape));
  return described.get(shape)!;
}

export function tensorSpecs(shape: Shape): TensorSpec[] {
  return [...modelSpec(shape).tensors.values()];
}

export function elementCount({ dims }: { dims: readonly number[] }): number {
  return dims.reduce((product, size) => product * size, 1);
}

export function parameterCount(shape: Shape, kind?: TensorSpec["kind"]): number {
  return tensorSpecs(shape)
    .filter((spec) => kind === undefined || spec.kind === kind)
    .reduce((sum, spec) => sum + elementCount(spec), 0);
}

/** The tensor that turns the last hidden state into logits. */
export function headName(shape: Shape): string {
  return modelSpec(shape).head.name;
}

/** Key and value entries that each token of context adds to the cache. */
export function cacheValuesPerToken(shape: Shape): number {
  return shape.layers.filter(({ cacheOf }) => cacheOf === undefined)
    .reduce((sum, { kvHeads, headWidth = shape.headWidth }) => sum + 2 * kvHeads * headWidth, 0);
}

/** The values that a recurrent sublayer carries from one token to the next. Others have none. */
export function stateValues(sublayer: Sublayer): number {
  if (!("filter" in sublayer)) return 0;
  const [channels, taps] = sublayer.filter.dims;
  const matrices = sublayer.kind === "delta" ? sublayer.hiddenWidth * sublayer.headWidth : 0;
  return matrices + (taps - 1) * channels;
}

/** Names what only Lathe's engine, llama.cpp and calibration compute, if the model has any. */
export function unusualLayers({ family, recurrence }: Shape): string | undefined {
  if (recurrence) return recurrence.delta ? "gated delta rules" : "short convolutions";
  return FAMILIES[family].layerGains && "per-layer embeddings, shared caches or layer gains";
}

export function temperatureAt({ strength, tokens }: Temperature, position: number): number {
  return 1 + strength * Math.log1p(Math.floor(position / tokens));
}

/**
 * Granite multiplies each update by `residual`. A stream that is that many times smaller takes the
 * updates as they are, and its norms give the same with an epsilon to match.
 */
export function graniteScales(
  { normEpsilon }: Pick<Shape, "normEpsilon">,
  { embedding, residual, logitDivisor }: Record<"embedding" | "residual" | "logitDivisor", number>,
): Pick<Shape, "normEpsilon" | "embeddingScale" | "logitScale"> {
  return {
    normEpsilon: normEpsilon / residual ** 2,
    embeddingScale: embedding / residual,
    logitScale: 1 / logitDivisor,
  };
}
