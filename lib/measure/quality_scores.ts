import { type Engine, keepable, prefill } from "../runtimes/engine.ts";
import { type Matrix, matrix, rowRange } from "../math/matrix.ts";
import { klDivergence, logSumExp } from "../math/softmax.ts";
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

export interface Scoring {
  /** Keeps the model's predictions here. */
  record?: Predictions;
  /** Compares them to these. */
  against?: Predictions;
  onTokens: (count: number) => void;
}

/** Scores every token of each window but its first, through the engine that serves the model. */
export function scoreWindows(
  engine: Engine,
  windows: readonly ScoredWindow[],
  scoring: Scoring,
): Promise<Scores> {
  return scoreLogits(logitsOn(engine, windows), windows, scoring);
}

async function* logitsOn(engine: Engine, windows: readonly ScoredWindow[]): AsyncGenerator<Matrix> {
  const { vocabSize } = engine;
  const stepTokens = Math.min(engine.stepTokens, Math.ceil(STEP_VALUES / vocabSize));
  let held: readonly number[] = [];
  for (const window of windows) {
    const { context = [] } = window;
    let shared = 0;
    while (shared < context.length && held[shared] === context[shared]) shared++;
    shared = keepable(engine, 0, shared);
    engine.truncate(0, shared);
    engine.mark?.(0, [context.length]);
    if (shared < context.length) await prefill(engine, 0, context.slice(shared));
    held = context;
    for (let from = 0; from < window.length - 1; from += stepTokens) {
      const tokens = window.slice(from, Math.min(from + stepTokens, window.length - 1));
      const [logits] = await engine.step([{ sequence: 0, tokens, logits: "all" }]);
      yield matrix(tokens.length, vocabSize, logits);
    }
  }
}

/** `logits` has a row for every token of each window but its last, and is overwritten. */
export async function scoreLogits(
  logits: AsyncIterable<Matrix>,
  windows: readonly number[][],
  { record, against, onTokens }: Scoring,
): Promise<Scores> {
  const targets = windows.flatMap((window) => window.slice(1));
  const scores: Scores = { losses: [], kls: [], agreements: [] };
  for await (const rows of logits) {
    const [done, baseline] = [scores.losses.length, new Float32Array(rows.columns)];
    for (let row = 0; row < rows.rows; row++) {
      const { values } = rowRange(rows, row, row + 1);
      const { best, logTotal } = logSumExp(values);
      scores.losses.push(logTotal - values[targets[done + row]]);
      if (against) {
        const start = (done + row) * values.length;
        baseline.set(against.halfLogits.subarray(start, start + values.length));
        scores.kls.push(klDivergence(baseline, values, logTotal));
        scores.agreements.push(Number(best === against.best[done + row]));
      }
      if (!record) continue;
      record.best[done + row] = best;
      for (let i = 0, peak = values[best]; i < values.length; i++) values[i] -= peak;
    }
    record?.halfLogits.set(rows.values, done * rows.columns);
    onTokens(rows.rows);
  }
  return scores;
}
