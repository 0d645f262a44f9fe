import type { FamilyName } from "./families.ts";
import { FAMILIES } from "./families.ts";

export interface LayerShape {
  heads: number;
  kvHeads: number;
  mlpWidth: number;
  /** A token attends to this many tokens at most, itself included. */
  windowTokens?: number;
}

export interface Rope {
  theta: number;
  /** Divides each of the `headWidth / 2` frequencies, as Llama 3 and linear scaling do. */
  frequencyDivisors?: number[];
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
  /** Absent where positions are learned. Pairs are (i, i + headWidth / 2), as in Transformers. */
  rope?: Rope;
  layers: LayerShape[];
}

export interface TensorSpec {
  /** As GGUF names it, such as `blk.3.attn_q.weight`. Q, K and V are never fused. */
  name: string;
  /** Row-major. A matrix is `[outputs, inputs]`. */
  dims: number[];
  /** `embedding` is the token table, `head` an untied output matrix, `vector` a norm or bias. */
  kind: "embedding" | "positions" | "head" | "matrix" | "vector";
}

/** A shape with weights that are read on demand, so memory follows a tensor and not the model. */
export interface Transformer {
  shape: Shape;
  /** Returns a fresh array, which the caller may change. */
  read(name: string): Float32Array;
}

export function tensorSpecs(shape: Shape): TensorSpec[] {
  const family = FAMILIES[shape.family];
  const { width, headWidth, vocabSize } = shape;
  const specs: TensorSpec[] = [];
  const add = (name: string, kind: TensorSpec["kind"], ...dims: number[]) =>
    specs.push({ name, dims, kind });
  const norm = (name: string) => {
    add(`${name}.weight`, "vector", width);
    if (family.norm === "layer") add(`${name}.bias`, "vector", width);
  };
  const linear = (name: string, outputs: number, inputs: number, bias: boolean) => {
    add(`${name}.weight`, "matrix", outputs, inputs);
    if (bias) add(`${name}.bias`, "vector", outputs);
  };

  add("token_embd.weight", "embedding", vocabSize, width);
  if (!shape.rope) add("position_embd.weight", "positions", shape.contextTokens, width);
  shape.layers.forEach(({ heads, kvHeads, mlpWidth }, layer) => {
    const block = `blk.${layer}`;
    norm(`${block}.attn_norm`);
    linear(`${block}.attn_q`, heads * headWidth, width, family.qkvBias);
    linear(`${block}.attn_k`, kvHeads * headWidth, width, family.qkvBias);
    linear(`${block}.attn_v`, kvHeads * headWidth, width, family.qkvBias);
    if (family.qkNorm) {
      add(`${block}.attn_q_norm.weight`, "vector", headWidth);
      add(`${block}.attn_k_norm.weight`, "vector", headWidth);
    }
    linear(`${block}.attn_output`, width, heads * headWidth, family.otherBias);
    norm(`${block}.ffn_norm`);
    if (family.mlp === "swiglu") linear(`${block}.ffn_gate`, mlpWidth, width, family.otherBias);
    linear(`${block}.ffn_up`, mlpWidth, width, family.otherBias);
    linear(`${block}.ffn_down`, width, mlpWidth, family.otherBias);
  });
  norm("output_norm");
  if (!shape.tiedHead) add("output.weight", "head", vocabSize, width);
  return specs;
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
  return shape.tiedHead ? "token_embd.weight" : "output.weight";
}

/** Key and value entries that each token of context adds to the cache. */
export function cacheValuesPerToken(shape: Shape): number {
  return shape.layers.reduce((sum, { kvHeads }) => sum + 2 * kvHeads * shape.headWidth, 0);
}
