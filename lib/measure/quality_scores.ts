import { type Engine, prefill } from "../runtimes/engine.ts";
import { matrix, rowRange } from "../math/matrix.ts";
import { klDivergences, logSumExp } from "../math/softmax.ts";
import type { ScoredWindow } from "./quality_reading.ts";

/** Rows of logits for a large vocabulary are big, so a step holds about this many values. */
const STEP_VALUES = 2 ** 23;

/** What a model made of each scored token, in order. */
export interface Scores {
  /** In nats. */
  losses: number[];
  /** From the baseline to this model, in nats. Empty without a baseline. */
  kls: number[];
  /** 1 where the two models' likeliest tokens are the same. Empty without a baseline. */
  agreements: number[];
}

/** A baseline's view of a stretch of text: its logits, and its likeliest tokens. */
export interface Predictions {
  /** Counted from the likeliest token's so that the likely ones are exact. */
  halfLogits: Float16Array;
  best: Int32Array;
}

/**
 * Scores every token of each window but its first, through the engine that serves the model.
 * With `record` it keeps the model's predictions; with `against` it compares them to kept ones.
 */
export async function scoreWindows(
  engine: Engine,
  windows: readonly ScoredWindow[],
  { record, against, onTokens }: {
    record?: Predictions;
    against?: Predictions;
    onTokens: (count: number) => void;
  },
): Promise<Scores> {
  const { vocabSize } = engine;
  const stepTokens = Math.min(engine.stepTokens, Math.ceil(STEP_VALUES / vocabSize));
  const scores: Scores = { losses: [], kls: [], agreements: [] };
  let held: readonly number[] = [];
  for (const window of windows) {
    const { context = [] } = window;
    let shared = 0;
    while (shared < context.length && held[shared] === context[shared]) shared++;
    engine.truncate(0, shared);
    if (shared < context.length) await prefill(engine, 0, context.slice(shared));
    held = context;
    for (let from = 0; from < window.length - 1; from += stepTokens) {
      const tokens = window.slice(from, Math.min(from + stepTokens, window.length - 1));
      const [logits] = await engine.step([{ sequence: 0, tokens, logits: "all" }]);
      const done = scores.losses.length;
      const rows = matrix(tokens.length, vocabSize, logits);
      for (let row = 0; row < rows.rows; row++) {
        const { values } = rowRange(rows, row, row + 1);
        const { best, logTotal } = logSumExp(values);
        scores.losses.push(logTotal - values[window[from + row + 1]]);
        if (against) scores.agreements.push(Number(best === against.best[done + row]));
        if (!record) continue;
        record.best[done + row] = best;
        for (let i = 0, peak = values[best]; i < vocabSize; i++) values[i] -= peak;
      }
      record?.halfLogits.set(logits, done * vocabSize);
      const kept = against?.halfLogits.subarray(done * vocabSize, done * vocabSize + logits.length);
      if (kept) scores.kls.push(...klDivergences(new Float32Array(kept), rows));
      onTokens(tokens.length);
    }
  }
  return scores;
}
