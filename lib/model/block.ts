// The terms of a description of a model's blocks. `modelSpec` in transformer.ts gives one.
import type { Rope } from "./rope.ts";

/** What a module does, in GGUF's words. */
export type Role =
  | `${"token" | "position"}_embd`
  | `${"attn" | "attn_q" | "attn_k" | "post_attention" | "ffn" | "post_ffw" | "output"}_norm`
  | `attn_${"q" | "k" | "v" | "output"}`
  | `ffn_${"gate" | "up" | "down" | "gate_inp"}`
  | "output";

/**
 * What an index of a tensor counts. `queries` are the channels of all query heads, `keys` those of
 * all key/value heads, and `head` those of one.
 */
export type Axis =
  | "tokens"
  | "places"
  | "residual"
  | "queries"
  | "keys"
  | "head"
  | "mlp"
  | "experts";

export interface TensorSpec {
  /** Such as `blk.3.attn_q.weight`. A key to look up by: all that it says is in the other fields. */
  name: string;
  role: Role;
  parameter: "weight" | "bias";
  layer?: number;
  /** `head` is an untied output matrix, and `vector` a norm or a bias. */
  kind: "embedding" | "positions" | "head" | "matrix" | "router" | "vector";
  /** Row-major. A matrix is `[outputs, inputs]`. Q, K and V are never fused. */
  dims: number[];
  axes: Axis[];
  /** For a layer's matrix and for the head: the site that it reads. */
  input?: string;
  /** Set where the rows are those of one expert after another. */
  experts?: Experts;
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
}

/** Half of a layer: `residual += postNorm(output(mix(inputs(norm(residual)))))`. */
interface SublayerParts {
  layer: number;
  norm: NormSpec;
  inputs: LinearSpec[];
  /** How many values `output` reads. */
  hiddenWidth: number;
  output: LinearSpec;
  postNorm?: NormSpec;
}

/** Its inputs give queries, keys and values. */
export interface Attention extends SublayerParts {
  kind: "attention";
  heads: number;
  kvHeads: number;
  headWidth: number;
  /** None, or one for each query head and one for each key head. They come before rotation. */
  headNorms: NormSpec[];
  rope?: Rope;
  /** Multiplies the product of a query and a key. */
  scale: number;
  /** A token attends to this many tokens at most, itself included. */
  windowTokens?: number;
}

/** Mixes as `activation(gate) * up` where it is gated, and else as `activation(up)`. */
export interface Mlp extends SublayerParts {
  kind: "mlp";
  /** `gelu` is the tanh approximation. */
  activation: "gelu" | "silu";
  gated: boolean;
  /** The router reads the output of `norm`. `hiddenWidth` is that of one expert. */
  experts?: Experts & { router: TensorSpec };
}

export type Sublayer = Attention | Mlp;

export interface ModelSpec {
  embedding: TensorSpec;
  /** Multiplies a row of `embedding` when it is looked up. */
  embeddingScale: number;
  /** Learned, and added to the embedding. */
  positions?: TensorSpec;
  /** Attention and MLP in turn. */
  sublayers: readonly Sublayer[];
  outputNorm: NormSpec;
  /** The same object as `embedding` where the two are tied. */
  head: TensorSpec;
  /** By name, in the order of a forward pass. */
  tensors: ReadonlyMap<string, TensorSpec>;
}
