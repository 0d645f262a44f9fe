// What an engine does for an encoder.

/** `enum llama_pooling_type`, as far as it needs no head. */
export const POOLING = { none: 0, mean: 1, cls: 2, lasttoken: 3 };
export type Pooling = keyof typeof POOLING;

export interface Sequence {
  tokens: readonly number[];
  /** For each token, its row of `token_types`. Default: the first. */
  types?: readonly number[];
}

export interface EncoderOptions {
  threads: number;
  pooling: Pooling;
  /** The most tokens of a pass. */
  contextTokens: number;
  /** The most sequences of a pass. */
  maxSequences: number;
}

export interface EncoderEngine extends Disposable {
  width: number;
  vocabSize: number;
  /** For each sequence its pooled vector, or with no pooling a row for each token. */
  pass(sequences: readonly Sequence[]): Float32Array[] | Promise<Float32Array[]>;
}
