import type { TensorSpec } from "./block.ts";
import { elementCount, type Shape, tensorSpecs, type Transformer } from "./transformer.ts";

/**
 * Each run of `blockSize` inputs of a row shares one signed scale, which f16 holds exactly. A row
 * that does not fill its last block is padded with zeros.
 */
export interface Grid {
  bits: number;
  blockSize: number;
}

/** A padded matrix on a grid: weight `i` is `codes[i] * scales[floor(i / blockSize)]`. */
export interface Blocks extends Grid {
  /** From `-2 ** (bits - 1)` to `2 ** (bits - 1) - 1`; 8-bit codes never use -128. */
  codes: Int8Array;
  scales: Float32Array;
  /** For a two-stage type: what the codes leave over, in 8 bits, unpadded and with a scale a row. */
  rest?: Blocks;
}

export const REST_BITS = 8;

/** One way that a runtime stores a tensor. */
export interface WeightType {
  name: string;
  /** Scales included. */
  bitsPerWeight: number;
  /** Set where the type is a plain grid, which Lathe's own quantizer can fill. */
  grid?: Grid;
  /** An ONNX head whose remainder, of `REST_BITS` a weight, is read only for the likeliest tokens. */
  twoStage?: true;
}

/** What a variant's speed and memory depend on. */
export interface Layout {
  shape: Shape;
  /** For every name in `tensorSpecs(shape)`. */
  types: Record<string, WeightType>;
}

/** What a file writer is given: a model, and how each of its tensors is to be stored. */
export interface Weights extends Transformer {
  typeOf(spec: TensorSpec): WeightType;
  /**
   * The tensor on its type's grid. Where this gives nothing, the writer rounds `read(name)` with
   * its runtime's own quantizer.
   */
  blocks(spec: TensorSpec): Promise<Blocks | undefined>;
  /** The mean square of each input of a matrix on calibration text, if there was any. */
  importance(spec: TensorSpec): Float32Array | undefined;
  /**
   * ONNX only. A tied table is stored as suits the head, and a row that is looked up as an
   * embedding is put right with `row * scale + shift`.
   */
  embeddingRestore?: { scale: Float32Array; shift: Float32Array };
}

/** What the compiler and the cost model need to know of a runtime's files. Loads nothing native. */
export interface FileFormat {
  /** The values of `--precision`, most precise first. */
  precisions: readonly string[];
  /** The type that a tensor really gets, after any fallback that its width forces. */
  typeOf(shape: Shape, precision: string, spec: TensorSpec): WeightType;
  /** Nothing if a file can hold a model of this shape. */
  whyNot(shape: Shape): string | undefined;
  /** Whether layers may differ in heads and MLP width. */
  unevenLayers: boolean;
  /** Whether a model of this shape may lose attention heads. */
  prunesHeads(shape: Shape): boolean;
}

export function paddedColumns(columns: number, { blockSize }: Grid): number {
  return Math.ceil(columns / blockSize) * blockSize;
}

export function storedBytes(shape: Shape, typeOf: (spec: TensorSpec) => WeightType): number {
  return tensorSpecs(shape)
    .reduce((sum, spec) => sum + elementCount(spec) * typeOf(spec).bitsPerWeight / 8, 0);
}
