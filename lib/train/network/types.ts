// What a student sees of the trainer. `openNetwork` gives a Network, and `train` runs one.
import type { Matrix } from "../../math/matrix.ts";

export interface NetworkOptions {
  /** Of dropout and of the adapters' first values. */
  seed: number;
  /** The most tokens, over all its rows, that a call of `forward` will have. */
  maxTokens: number;
  /** Encoders only: the share of hidden states and attention weights to drop. Default: 0. */
  dropout?: number;
  /** Freezes the model at 8 bits, and trains adapters of this rank on every matrix of its layers. */
  adapterRank?: number;
  /**
   * Also trains the tables of tokens and positions, and a decoder's head. A step moves only the
   * rows that it used.
   */
  trainsTables?: boolean;
  /** So many of the first layers stay as they are, and cost a third as much. */
  frozenLayers?: number;
  /** Each layer learns at this share of the rate of the one above it. Default: 1. */
  layerDecay?: number;
  /** Linear layers of the caller's own, which are trained along with the model. */
  heads?: Record<string, HeadStart>;
  /** Of matrices, not of norms, biases or tables. Default: 0. */
  weightDecay?: number;
  /** AdamW's. Default: 0.9 and 0.999. */
  betas?: [number, number];
  /** A step scales its gradient down to this length. Default: 1. */
  maxGradientNorm?: number;
  /** To fit it, a pass may compute its activations a second time. Default: what is free. */
  memoryBytes?: number;
  /** No result depends on it. Default: all usable cores. */
  threads?: number;
}

export interface Head {
  /** A row for each output. */
  weight: Matrix;
  bias: Float32Array;
}

export interface HeadStart extends Head {
  /** Multiplies the learning rate. Default: 1. */
  rateFactor?: number;
}

export interface ForwardOptions {
  /** False leaves out dropout, and `backward` cannot follow. Default: true. */
  training?: boolean;
  /** The layers, counted from 0, whose outputs are wanted too. */
  layers?: readonly number[];
  /** `backward` then adds this pass to what `importance` gives. */
  importance?: boolean;
}

/** Each matrix is the caller's own, and has a row for each token: one sequence after another. */
export interface Pass {
  /** The last hidden states. A decoder's have passed its output norm. */
  hidden: Matrix;
  /** The output of each of `layers`. */
  layers: Matrix[];
  /** Where each sequence starts, and last the count of tokens. */
  starts: number[];
}

export interface BackwardOptions {
  /** Gradients of the pass's `layers`. */
  layers?: readonly (Matrix | undefined)[];
}

/**
 * First-order estimates of the change in loss if a part were removed: |activation · gradient| of
 * each sequence, summed. Frozen layers have zeros.
 */
export interface LayerImportance {
  /** Of all that the layer adds to its input, and of what each half adds. */
  layer: number;
  attention: number;
  mlp: number;
  /** For each query head. */
  heads: Float64Array;
  channels: Float64Array;
}

/** What a decoder should say next, after some tokens of a pass. */
export interface TokenTargets {
  /** Rows of `hidden`. */
  at: readonly number[];
  /** For each of those, the right token. */
  tokens: readonly number[];
  /** The softmax is over these tokens alone, which include every target. Default: over all. */
  vocabulary?: readonly number[];
  /**
   * For each of `at`, as many tokens as for the others, and their probabilities, which add up to 1.
   * The target is `share` of these and the rest of the right token.
   */
  soft?: { tokens: Int32Array; probabilities: Float32Array; share: number };
  /** Multiplies each token's loss, or each by its own. Default: one over their count. */
  weight?: number | ArrayLike<number>;
}

export interface TokenLoss {
  /** The weighted sum of cross-entropies, in nats. */
  loss: number;
  /** For each of `at`: its own cross-entropy, and the token that scored best. */
  losses: Float32Array;
  best: Int32Array;
  /** Of `loss`, for `backward`. Absent unless the latest pass was for training. */
  gradient?: Matrix;
}

/** One call at a time: await each. Gradients add up over calls until `step`. */
export interface Network<Model> extends Disposable {
  /** A sequence attends only to itself. What a decoder's sequences start with alike runs once. */
  forward(sequences: readonly ArrayLike<number>[], options?: ForwardOptions): Promise<Pass>;
  /** Takes the loss's gradient of the latest pass's `hidden` back to the weights, once. */
  backward(gradient: Matrix, options?: BackwardOptions): Promise<void>;

  /** One of `heads`, on any rows. */
  applyHead(name: string, input: Matrix): Promise<Matrix>;
  /** Takes a gradient of `applyHead(name, input)` to the head's weights, and gives that of `input`. */
  backHead(name: string, input: Matrix, gradient: Matrix): Promise<Matrix>;

  /** Decoders only. */
  tokenLoss(hidden: Matrix, targets: TokenTargets): Promise<TokenLoss>;
  /** Decoders only: for each row, a score for each of `vocabulary`, or for every token. */
  logits(hidden: Matrix, vocabulary?: readonly number[]): Promise<Matrix>;

  /** Clips the gradient, takes a step of AdamW, and gives the gradient's length before clipping. */
  step(learningRate: number): Promise<number>;
  /** Forgets the gradient, as after passes that only measured importance. */
  zeroGradients(): void;
  /** For each layer, since the last call. */
  importance(): LayerImportance[];

  /**
   * The weights as they are now, which later steps and disposal leave alone. Adapters are merged
   * into the first model's exact weights as each tensor is read.
   */
  model(): Model;
  head(name: string): Head;
  /** Of a trained tensor, or of `NAME.weight` or `NAME.bias` of a head. */
  gradient(name: string): Float32Array;

  /** Writes, and reads back, all that the next steps depend on. Only between steps. */
  save(file: Deno.FsFile): void;
  restore(file: Deno.FsFile): void;
}

export interface LoopOptions {
  /** Stands before the progress bar. */
  label: string;
  steps: number;
  /** The peak. It rises to that over the first `warmupShare` of the steps, and falls in a line. */
  learningRate: number;
  /** Default: 0.06. */
  warmupShare?: number;
  /** The share of the peak at which the rate ends. Default: 0. */
  finalShare?: number;
  /**
   * Runs `forward` and `backward` on the batch of this step, and gives the loss. For a resumed run
   * to end as an unbroken one, the batch must follow from `step` alone.
   */
  batch(step: number): Promise<number>;
  /**
   * A time as `Date.now()` gives it. If the steps would outlast it, the rate falls with the clock
   * instead, and the loop ends in time.
   */
  deadlineMs?: number;
  /**
   * A file that is written now and then, when `signal` aborts and at the end, and that a run goes on
   * from. Its name must cover all that the run depends on. The caller removes it.
   */
  checkpoint?: string;
  /** Default: 120. */
  checkpointSeconds?: number;
  signal?: AbortSignal;
}

export interface LoopResult {
  /** Fewer than were asked for if the deadline came first. */
  steps: number;
  /** Of each step. */
  losses: number[];
  /** With those of the runs that this one resumed. */
  seconds: number;
}
