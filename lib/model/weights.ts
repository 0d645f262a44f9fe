import type { TensorSpec } from "./block.ts";
import { elementCount, type Shape, tensorSpecs, type Transformer } from "./transformer.ts";

/**
 * Each run of `blockSize` inputs of a row shares one scale, which f16 holds exactly. A row that does
 * not fill its last block is padded with zeros. A grid with none of the optional fields is plain.
 */
export interface Grid {
  bits: number;
  blockSize: number;
  /** Codes are unsigned, and each block has a min to subtract. */
  hasMin?: true;
  /** Scales and mins are instead integers of so many bits, times an f16 unit for each superblock. */
  scaleBits?: number;
  /** A code stands for one of `NONLINEAR_LEVELS`, counted from their middle. */
  nonlinear?: true;
}

export const SUPERBLOCK = 256;
/** ggml's `kvalues_iq4nl`. */
export const NONLINEAR_LEVELS = [
  -127,
  -104,
  -83,
  -65,
  -49,
  -35,
  -22,
  -10,
  1,
  13,
  25,
  38,
  53,
  69,
  89,
  113,
];

export function isPlain(grid?: Grid): boolean {
  return !!grid && !grid.hasMin && !grid.scaleBits && !grid.nonlinear;
}

/** A padded matrix on a grid: a weight is its code times its block's scale, less its block's min. */
export interface Blocks extends Grid {
  /** Signed ones run from `-2 ** (bits - 1)` to `2 ** (bits - 1) - 1`, but never reach -128. */
  codes: Int8Array;
  scales: Float32Array;
  mins?: Float32Array;
  scaleUnits?: Float32Array;
  minUnits?: Float32Array;
}

/** One way that a runtime stores a tensor. */
export interface WeightType {
  name: string;
  /** Scales included. */
  bitsPerWeight: number;
  /** Set where Lathe's own quantizer can fill the type. */
  grid?: Grid;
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
  /** GGUF only: the tensor's bytes in its type, where they are at hand without rounding. */
  encoded?(spec: TensorSpec): Promise<Uint8Array | undefined>;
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
  /** The types among which a solver may choose for a tensor. */
  choices(shape: Shape, spec: TensorSpec): WeightType[];
  /** The same for tensors that are stored as one, and so must share a type. */
  groupOf(shape: Shape, spec: TensorSpec): string;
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
