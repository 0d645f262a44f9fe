import { type HostSpeeds, speedsWith } from "../../../lib/host/profile.ts";
import { mean, median, quantile, relativeError, sum } from "../../../lib/math/stats.ts";
import { rounded } from "../../../lib/measure/footprint.ts";
import { heldBytes, readBytes, type Target, TARGETS } from "../../../lib/policy/cost_model.ts";
import { caseKey, type Observation, shapeName } from "../../../lib/policy/features.ts";
import type { Prediction } from "../../../lib/policy/predictor.ts";
import { engineOf } from "../../../lib/runtimes/registry.ts";
import type { PolicyResult, PolicyTest } from "../../../lib/site/benchmarks.ts";

/** A measurement, and what was predicted without it. */
export interface Trial {
  row: Observation;
  host: HostSpeeds;
  predicted: Prediction;
  /** By the cost model alone, adapted by the same rows. */
  withoutForest: Prediction;
}

export interface HeldOutTest {
  name: string;
  trials: Trial[];
}

const INTERVALS = {
  decode_ms_per_token: "decode_ms_interval",
  first_token_ms: "first_token_ms_interval",
  peak_memory_bytes: "peak_memory_interval",
} as const;

/** What one would reckon by hand: bytes over bandwidth, operations over compute, the file's size. */
const FORMULAS: Record<Target, (trial: Trial) => number> = {
  decode_ms_per_token: ({ row, host }) =>
    readBytes(row.footprint) / speedsWith(host, row.settings.threads).bandwidth_gb_per_s / 1e6,
  first_token_ms: ({ row, host }) =>
    2 * row.workload.prompt_tokens * sum(row.footprint.weights.map(({ layers }) => layers)) /
    speedsWith(host, row.settings.threads).gflops / 1e6,
  peak_memory_bytes: ({ row }) => heldBytes(row.footprint),
};

function byTarget<T>(score: (target: Target) => T): Record<Target, T> {
  return Object.fromEntries(TARGETS.map((target) => [target, score(target)])) as Record<Target, T>;
}

function errorsOf(pairs: number[][]) {
  const errors = pairs.map(([predicted, actual]) => relativeError(predicted, actual));
  return { median_error: rounded(median(errors), 3), p90_error: rounded(quantile(errors, 0.9), 3) };
}

export function scoresOf({ name, trials: all }: HeldOutTest): PolicyTest {
  const [{ row: { runtime, settings, host: { cpu, threads } } }] = all;
  return {
    name,
    engine: engineOf(runtime, settings),
    cpu,
    threads,
    shapes: new Set(all.map(({ row }) => shapeName(row.footprint))).size,
    ...byTarget((target) => {
      const trials = all.filter(({ row }) => row.measured[target]);
      const errorsBy = (predict: (trial: Trial) => number) =>
        errorsOf(trials.map((each) => [predict(each), each.row.measured[target]]));
      const ranges = trials.map(({ row, predicted }) => {
        const [low, high] = predicted[INTERVALS[target]];
        const [value, actual] = [predicted[target], row.measured[target]];
        return {
          holds: low <= actual && actual <= high,
          reach: Math.max(high / value - 1, 1 - low / value),
        };
      });
      // One measurement, taken as the prediction of the same one in another process.
      const pairs = [...Map.groupBy(trials, ({ row }) => caseKey(row)).values()]
        .filter(({ length }) => length > 1)
        .map((same) => same.map(({ row }) => row.measured[target]));
      return {
        rows: trials.length,
        ...errorsBy(({ predicted }) => predicted[target]),
        coverage: rounded(mean(ranges.map(({ holds }) => Number(holds))), 3),
        median_reach: rounded(median(ranges.map(({ reach }) => reach)), 3),
        without_forest: errorsBy(({ withoutForest }) => withoutForest[target]),
        formula: errorsBy(FORMULAS[target]),
        repeat_noise: pairs.length ? { pairs: pairs.length, ...errorsOf(pairs) } : undefined,
      };
    }),
  };
}

export function pointOf({ row, predicted }: Trial): PolicyResult["points"][number] {
  const { model, precision } = row.variant;
  return {
    model,
    precision,
    ...row.workload,
    ...byTarget((target) => [row.measured[target], predicted[target]]),
  };
}
