// The terms of a description of a model's blocks. `modelSpec` in transformer.ts gives one.
import type { Rope } from "./rope.ts";

/** What a module does, in GGUF's words. */
export type Role =
  | `${"token" | "position"}_embd`
  | `${"attn" | "attn_q" | "attn_k" | "post_attention" | "ffn" | "post_ffw" | "output"}_norm`
  | `attn_${"q" | "k" | "v" | "output"}`
  | `ffn_${"gate" | "up" | "down" | "gate_inp"}`
  | "output"
  // A gated delta rule.
  | `attn_${"qkv" | "gate"}`
  | `ssm_${"alpha" | "beta" | "conv1d" | "a" | "dt" | "norm" | "out"}`
  | `shortconv.${"in_proj" | "conv" | "out_proj"}`
  // Per-layer embeddings.
  | `per_layer_${"token_embd" | "model_proj" | "proj_norm"}`
  | "inp_gate"
  | "proj"
  | "post_norm"
  | "layer_output_scale"
  // A draft head.
  | `nextn.${"enorm" | "hnorm" | "eh_proj" | "shared_head_norm"}`;

/**
 * What an index of a tensor counts. `queries` are the channels of all query heads, `keys` those of
 * all key/value heads, and `head` those of one. In a recurrent sublayer, `filtered` channels go
 * through its convolution, and `values` come out of it. The axes of a tensor that is only read whole
 * are `other`.
 */
export type Axis =
  | "tokens"
  | "places"
  | "residual"
  // Two residual streams, end to end.
  | "residuals"
  | "queries"
  | "keys"
  | "head"
  | "mlp"
  | "experts"
  | "filtered"
  | "values"
  | "other";

export interface TensorSpec {
  /** Such as `blk.3.attn_q.weight`. A key to look up by: all that it says is in the other fields. */
  name: string;
  role: Role;
  parameter: "weight" | "bias";
  layer?: number;
  /**
   * `head` is an untied output matrix, `vector` a norm or a bias, and `filter` the taps of a
   * convolution. A `layer_table` and a `layer_projection` are those of `LayerInputs`, and a `draft`
   * is a matrix of the `DraftHead`.
   */
  kind:
    | "embedding"
    | "positions"
    | "head"
    | "matrix"
    | "router"
    | "vector"
    | "filter"
    | "layer_table"
    | "layer_projection"
    | "draft";
  /** Row-major. A matrix is `[outputs, inputs]`. Q, K and V are never fused. */
  dims: number[];
  axes: Axis[];
  /** For a layer's matrix and for the head: the site that it reads. */
  input?: string;
  /** Set where the rows are those of one expert after another. */
  experts?: Experts;
  /** Set where these are only some rows of a table that is too large to be read at once. */
  part?: { firstRow: number; allRows: number };
}

/** A token goes to the `used` experts that the router scores best, weighted by a softmax over them. */
export interface Experts {
  count: number;
  used: number;
}

export interface LinearSpec {
  /** A site is a named place of activations. Matrices that read one share statistics. */
  input: string;
  weight: TensorSpec;
  bias?: TensorSpec;
}

export interface NormSpec {
  /** The site of its output. */
  site: string;
  /** A layer norm subtracts the mean, and has a bias. */
  type: "layer" | "rms";
  weight: TensorSpec;
  bias?: TensorSpec;
  /** Multiplies `weight`. */
  factor?: number;
}

/** Part of a layer: `residual = (residual + postNorm(output(mix(inputs(norm(residual)))))) * gain`. */
interface SublayerParts {
  layer: number;
  norm?: NormSpec;
  /** All read one site. */
  inputs: LinearSpec[];
  /** How many values `output` reads. */
  hiddenWidth: number;
  output: LinearSpec;
  postNorm?: NormSpec;
  /** One value. */
  gain?: TensorSpec;
}

/** Its inputs give queries, keys and values, or with `cacheOf` only queries. */
export interface Attention extends SublayerParts {
  kind: "attention";
  heads: number;
  kvHeads: number;
  headWidth: number;
  /**
   * None, or those of the queries and of the keys, before rotation. Each takes a head at a time, or
   * all heads at once if it is that wide.
   */
  headNorms: NormSpec[];
  /** An RMS norm with no weights, on each value head. */
  normalizesValues?: true;
  /** Each head's query is followed by as many gates, whose sigmoids multiply what the head gives. */
  gated?: true;
  /** The earlier layer whose keys and values it reads. */
  cacheOf?: number;
  temperature?: Temperature;
  rope?: Rope;
  /** Multiplies the product of a query and a key. */
  scale: number;
  /** A token attends to this many tokens at most, itself included. */
  windowTokens?: number;
}

/** The query at a position is multiplied by `1 + strength * ln(1 + floor(position / tokens))`. */
export interface Temperature {
  strength: number;
  tokens: number;
}

/**
 * A gated delta rule (Yang et al. 2024). Its inputs give queries, keys and values end to end, then
 * the gates of its output, then for each value head a time step and a rate of learning. Each value
 * head has a square matrix as its state. Value head `h` reads key head `h % keyHeads`.
 */
export interface DeltaRule extends SublayerParts, DeltaHeads {
  kind: "delta";
  /** `[channels, taps]`, oldest first. Queries, keys and values go through it, and then SiLU. */
  filter: TensorSpec;
  /** A state decays by `exp(decayRates * softplus(step + stepBias))`. */
  decayRates: TensorSpec;
  stepBias: TensorSpec;
  /** On each head's output, before its gates. */
  headNorm: NormSpec;
}

/** Is added to the squared length of a query or a key, before it is scaled to one. */
export const DELTA_EPSILON = 1e-6;

export interface DeltaHeads {
  keyHeads: number;
  valueHeads: number;
  headWidth: number;
}

/** Its one input gives `b`, `c` and `x` end to end, and it mixes as `c * filter(b * x)`. */
export interface Convolution extends SublayerParts {
  kind: "convolution";
  /** `[channels, taps]`, oldest first. */
  filter: TensorSpec;
}

/** Mixes as `activation(gate) * up` where it is gated, and else as `activation(up)`. */
export interface Mlp extends SublayerParts {
  kind: "mlp";
  /** `gelu` is the tanh approximation. */
  activation: "gelu" | "silu";
  gated: boolean;
  /** What it mixes is multiplied by its layer's part of the `LayerInputs`. */
  readsLayerInput?: true;
  /** The router reads the output of `norm`. `hiddenWidth` is that of one expert. */
  experts?: Experts & { router: TensorSpec };
}

/** These carry a state from token to token, in place of a cache. */
export type Recurrent = DeltaRule | Convolution;
export type Sublayer = Attention | Recurrent | Mlp;

/**
 * Per-layer embeddings: `width` values for each layer, which follow from the token alone. They are
 * `(norm(projection(embedding) / sqrt(model's width)) + table[token] * sqrt(width)) / sqrt(2)`.
 */
export interface LayerInputs {
  width: number;
  /** In parts of equal rows, but for the last. */
  table: TensorSpec[];
  projection: TensorSpec;
  norm: NormSpec;
}

/**
 * Multi-token prediction: one more layer, which guesses the token after next. It reads the norms of
 * the next token's embedding and of what the model's head read, and ends in the model's head.
 */
export interface DraftHead {
  embeddingNorm: NormSpec;
  hiddenNorm: NormSpec;
  projection: TensorSpec;
  sublayers: [Attention, Mlp];
  outputNorm: NormSpec;
}

export interface ModelSpec {
  embedding: TensorSpec;
  /** Multiplies a row of `embedding` when it is looked up. */
  embeddingScale: number;
  /** Learned, and added to the embedding. */
  positions?: TensorSpec;
  layerInputs?: LayerInputs;
  /** For each layer: one that mixes tokens, an MLP, and with `layerInputs` a second MLP. */
  sublayers: readonly Sublayer[];
  outputNorm: NormSpec;
  /** The same object as `embedding` where the two are tied. */
  head: TensorSpec;
  /** No logit depends on it. */
  draftHead?: DraftHead;
  /** By name, in the order of a forward pass. */
  tensors: ReadonlyMap<string, TensorSpec>;
}
