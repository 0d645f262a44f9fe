import { type Engine, prefill } from "../runtimes/engine.ts";
import { klDivergences } from "../math/divergence.ts";
import { type Matrix, matrix } from "../math/matrix.ts";
import { runKernel } from "../math/products.ts";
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
  for (const window of windows) {
    engine.truncate(0, 0);
    if (window.context?.length) await prefill(engine, 0, window.context);
    for (let from = 0; from < window.length - 1; from += stepTokens) {
      const tokens = window.slice(from, Math.min(from + stepTokens, window.length - 1));
      const [logits] = await engine.step([{ sequence: 0, tokens, logits: "all" }]);
      const done = scores.losses.length;
      const rows = matrix(tokens.length, vocabSize, logits);
      const span = ({ halfLogits: all }: Predictions) =>
        all.subarray(done * vocabSize, done * vocabSize + logits.length);
      const [totals, best] = await runKernel("log-sum-exp", [rows], (graph, x) => {
        const logShares = graph.op("LogSoftmax", [x]);
        const first = (of: string) => graph.op("Gather", [of, graph.integers(0)], { axis: 1 });
        const best = graph.op("Cast", [graph.op("ArgMax", [x], { axis: 1 })], { to: 1 });
        return [graph.op("Sub", [first(x), first(logShares)]), best];
      });
      tokens.forEach((_, row) =>
        scores.losses.push(totals[row] - logits[row * vocabSize + window[from + row + 1]])
      );
      if (record) {
        span(record).set(await lessTheBest(rows));
        record.best.set(best, done);
      }
      if (against) {
        scores.kls.push(...await klDivergences(new Float32Array(span(against)), rows));
        best.forEach((token, row) =>
          scores.agreements.push(Number(token === against.best[done + row]))
        );
      }
      onTokens(tokens.length);
    }
  }
  return scores;
}

async function lessTheBest(logits: Matrix): Promise<Float32Array> {
  const [relative] = await runKernel("less the best", [logits], (graph, x) => [
    graph.op("Sub", [x, graph.op("ReduceMax", [x, graph.integers(1)])]),
  ]);
  return relative;
}
