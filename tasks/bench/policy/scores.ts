import { type HostSpeeds, speedsWith } from "../../../lib/host/profile.ts";
import { mean, median, quantile, relativeError, sum } from "../../../lib/math/stats.ts";
import { rounded } from "../../../lib/measure/footprint.ts";
import { readBytes, type Target, TARGETS } from "../../../lib/policy/cost_model.ts";
import { caseKey, type Observation, shapeName } from "../../../lib/policy/features.ts";
import type { Prediction } from "../../../lib/policy/predictor.ts";

/** A measurement, and what was predicted without it. */
export interface HeldOutTiming {
  row: Observation;
  host: HostSpeeds;
  predicted: Prediction;
}

const INTERVALS = {
  decode_ms_per_token: "decode_ms_interval",
  first_token_ms: "first_token_ms_interval",
  peak_memory_bytes: "peak_memory_interval",
} as const;

/** What one would reckon by hand: bytes over bandwidth, operations over compute, the file's size. */
const FORMULAS: Record<Target, (trial: HeldOutTiming) => number> = {
  decode_ms_per_token: ({ row, host }) =>
    readBytes(row.footprint) / speedsWith(host, row.settings.threads).bandwidth_gb_per_s / 1e6,
  first_token_ms: ({ row, host }) =>
    2 * row.workload.prompt_tokens * sum(row.footprint.weights.map(({ layers }) => layers)) /
    speedsWith(host, row.settings.threads).gflops / 1e6,
  peak_memory_bytes: ({ row }) => row.variant.bytes,
};

function byTarget<T>(score: (target: Target) => T): Record<Target, T> {
  return Object.fromEntries(TARGETS.map((target) => [target, score(target)])) as Record<Target, T>;
}

function errorsOf(pairs: number[][]) {
  const errors = pairs.map(([predicted, actual]) => relativeError(predicted, actual));
  return { median_error: rounded(median(errors), 3), p90_error: rounded(quantile(errors, 0.9), 3) };
}

export function accuracyOf(trials: readonly HeldOutTiming[]) {
  return {
    rows: trials.length,
    shapes: new Set(trials.map(({ row }) => shapeName(row.footprint))).size,
    ...byTarget((target) => {
      const cases = trials.map(({ row, predicted }) => {
        const [low, high] = predicted[INTERVALS[target]];
        return { low, high, value: predicted[target], actual: row.measured[target] };
      });
      const covered = cases.map(({ low, high, actual }) => Number(low <= actual && actual <= high));
      const reaches = cases.map(({ low, high, value }) =>
        Math.max(high / value - 1, 1 - low / value)
      );
      return {
        ...errorsOf(cases.map(({ value, actual }) => [value, actual])),
        coverage: rounded(mean(covered), 3),
        /** How far the interval's farther end typically lies from the prediction. */
        median_reach: rounded(median(reaches), 3),
        formula: errorsOf(
          trials.map((each) => [FORMULAS[target](each), each.row.measured[target]]),
        ),
      };
    }),
  };
}

/** The error of taking one measurement as the prediction of the same one in another process. */
export function repeatNoise(rows: readonly Observation[]) {
  const pairs = [...Map.groupBy(rows, caseKey).values()].filter(({ length }) => length > 1);
  return {
    pairs: pairs.length,
    ...byTarget((target) => errorsOf(pairs.map((pair) => pair.map((row) => row.measured[target])))),
  };
}

/** For charts. Each target is `[measured, predicted, low, high]`. */
export function pointOf({ row, predicted }: HeldOutTiming) {
  const { model, runtime, precision } = row.variant;
  return {
    model,
    runtime,
    precision,
    threads: row.settings.threads,
    ...row.workload,
    ...byTarget((name) => [row.measured[name], predicted[name], ...predicted[INTERVALS[name]]]),
  };
}
