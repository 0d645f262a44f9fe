// Scores answers by exact match, and their confidence against that.
import { isDeepStrictEqual } from "node:util";
import { indices } from "../../../lib/math/matrix.ts";
import { mean, sum } from "../../../lib/math/stats.ts";
import { accuracyOf } from "../../../lib/measure/accuracy.ts";
import type { Answer } from "../../../lib/measure/answering.ts";
import type { Question } from "../../../lib/measure/grading.ts";
import { jsonOrNothing } from "../../../lib/model/json_spans.ts";
import type { TestScore } from "../../../lib/site/benchmarks.ts";

const BINS = 10;

/** Under a schema, a text comes in quotes. */
export function exactMatches(rows: readonly Question[], answers: readonly Answer[]): boolean[] {
  return rows.map(({ expected }, at) => {
    const { output, cut } = answers[at];
    const value = jsonOrNothing(output);
    return !cut &&
      (Array.isArray(expected)
        ? expected.includes(typeof value === "string" ? value : output.trim())
        : isDeepStrictEqual(value, expected));
  });
}

export function testScore(rows: readonly Question[], answers: readonly Answer[]): TestScore {
  const matches = exactMatches(rows, answers);
  const { accuracy, accuracy_interval } = accuracyOf(matches, matches);
  const graded_accuracy = mean(answers.map(({ right }) => Number(right)));
  const score = { rows: rows.length, accuracy, accuracy_interval, graded_accuracy };
  if (answers.some(({ confidence }) => confidence === undefined)) return score;

  const ranked = answers.map(({ confidence }, at) => ({ sure: confidence!, right: +matches[at] }))
    .sort((a, b) => b.sure - a.sure);
  const bins = Map.groupBy(ranked, ({ sure }) => Math.min(BINS - 1, Math.floor(BINS * sure)));
  const gaps = [...bins.values()].map((bin) => sum(bin.map(({ sure, right }) => sure - right)));
  return {
    ...score,
    calibration_error: sum(gaps.map(Math.abs)) / rows.length,
    by_share_kept: indices(1, BINS + 1).map((tenths) => {
      const threshold = ranked[Math.ceil(tenths * rows.length / BINS) - 1].sure;
      const kept = ranked.filter(({ sure }) => sure >= threshold).map(({ right }) => right);
      return { kept: kept.length / rows.length, threshold, accuracy: mean(kept) };
    }),
  };
}
