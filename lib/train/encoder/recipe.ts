// How long and how fast an encoder is trained. It follows from the rows and the model alone.
import type { EncoderShape } from "../../model/encoder.ts";

/** Raise it when a change gives other weights for the same course. */
export const RECIPE_VERSION = 2;

export interface EncoderRecipe {
  batchRows: number;
  epochs: number;
  learningRate: number;
  /** The heads' own rates. */
  pooledRate: number;
  tokenRate: number;
  dropout: number;
  smoothing: number;
  /** A pruned stage's epochs, as a share of the first one's. */
  healingShare: number;
  /** Of the error against the larger stage's hidden states. */
  teacherWeight: number;
}

function clamp(value: number, least: number, most: number): number {
  return Math.max(least, Math.min(most, value));
}

export function recipeFor(rows: number, tokens: number, { width }: EncoderShape): EncoderRecipe {
  return {
    batchRows: clamp(Math.round(Math.sqrt(rows) / 4), 8, 64),
    // Few rows must be seen often. Long ones teach more each time, and cost more.
    epochs: clamp(Math.min(4 * (8000 / rows) ** 0.4, Math.max(3, 2e6 / tokens)), 1, 20),
    // Wider models take smaller steps: BERT-base gets about the usual 5e-5.
    learningRate: 2.5e-4 * Math.min(1, 384 / width) ** 2,
    pooledRate: 1e-2,
    tokenRate: 2e-3,
    dropout: 0.1,
    smoothing: 0.1,
    healingShare: 0.4,
    teacherWeight: 4,
  };
}

/** The share of the blocks' weights that each stage has lost. The last has three layers' worth. */
export function stagesOf({ layers }: EncoderShape, prune?: number): number[] {
  const series = [0, 1 / 2, 3 / 4, 7 / 8].filter((share) => layers.length * (1 - share) >= 3);
  if (prune === undefined) return series.length ? series : [0];
  return [...[0, 1 / 2].filter((share) => share < prune - 0.2 || !share && prune), prune];
}
