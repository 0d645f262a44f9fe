// The trained predictor's stored form, and its estimates of throughput.
import { z } from "zod";
import { ratioBounds } from "../math/intervals.ts";
import { type ModelSize, PRECISIONS, RESULT } from "./catalog.ts";
import { EFFICIENCY, logEfficiency } from "./efficiency.ts";
import { type BenchmarkCase, isVendorStack } from "./features.ts";
import { rooflineTokensPerS } from "./roofline.ts";

export const PREDICTOR_FORMAT = 1;

/** An assumption: with no results of their kind, there is nothing to calibrate such cases on. */
const UNMEASURED_WIDENING = 1.5;

const INTERVAL = z.object({ coverage: z.number(), low: z.number(), high: z.number() });

/** The median of the newest round's submissions for one case. */
const ANCHOR = z.object({
  gpu_id: z.string(),
  model: z.string(),
  scenario: RESULT.shape.scenario,
  precision: z.enum(PRECISIONS),
  framework: RESULT.shape.framework,
  round: z.string(),
  tokens_per_s: z.number(),
  /** The logarithm of that over what the fit predicts. */
  log_shift: z.number(),
});
export type Anchor = z.infer<typeof ANCHOR>;

export const PREDICTOR = z.object({
  format: z.literal(PREDICTOR_FORMAT),
  /** Names the data that it was trained on. */
  data_digest: z.string(),
  newest_round: z.string(),
  efficiency: EFFICIENCY,
  anchors: z.array(ANCHOR),
  /** The newest round in which each model was run. */
  benchmark_rounds: z.record(z.string(), z.string()),
  /** Submissions by `gpu ID`, `architecture NAME`, `precision NAME` and `stack VENDOR FRAMEWORK`. */
  row_counts: z.record(z.string(), z.number()),
  intervals: z.object({ gpu: INTERVAL, other_stack: INTERVAL, model: INTERVAL }),
});
export type GpuPredictor = z.infer<typeof PREDICTOR>;

export interface Estimate {
  tokensPerS: number;
  interval: [number, number];
  /** Present if this very case was measured. */
  anchor?: Anchor;
}

/** Throughput per GPU at full load. Without a round, the newest software that was measured. */
export function estimate(
  predictor: GpuPredictor,
  input: Omit<BenchmarkCase, "round"> & { round?: string },
): Estimate {
  const { gpu, model, precision, scenario, benchmark } = input;
  const closeness = (anchor: Anchor) =>
    2 * Number(anchor.precision === precision) + Number(anchor.scenario === scenario);
  const [anchor] = predictor.anchors
    .filter((anchor) => anchor.gpu_id === gpu.gpu_id && anchor.model === benchmark)
    .sort((a, b) => closeness(b) - closeness(a));
  const round = input.round ?? anchor?.round ?? predictor.benchmark_rounds[benchmark];
  const log = logEfficiency(predictor.efficiency, { ...input, round }) + (anchor?.log_shift ?? 0);
  const roofline = rooflineTokensPerS(input);
  const tokensPerS = roofline * Math.exp(Math.min(0, log));

  const { intervals, row_counts: counts } = predictor;
  const unmeasured = !counts[`architecture ${gpu.architecture}`] ||
    !counts[`precision ${precision}`];
  const bounds = [
    intervals.gpu,
    ...isVendorStack(gpu, input.framework) ? [] : [intervals.other_stack],
    ...model.name === benchmark ? [] : [intervals.model],
  ].flatMap((interval) => ratioBounds(tokensPerS, interval, unmeasured ? UNMEASURED_WIDENING : 1));
  return {
    tokensPerS,
    interval: [Math.min(...bounds), Math.min(roofline, Math.max(...bounds))],
    anchor: anchor && closeness(anchor) === 3 && model.name === benchmark ? anchor : undefined,
  };
}

/** The one of `benchmarks` that is nearest in total size, active size and cache size. */
export function nearestBenchmark(model: ModelSize, benchmarks: readonly ModelSize[]): ModelSize {
  const distance = (other: ModelSize) =>
    Math.hypot(
      Math.log(other.total_params_b / model.total_params_b),
      Math.log(other.active_params_b / model.active_params_b),
      // GPT-J is near many small models in size, but its cache is several times theirs.
      Math.log(other.kv_values_per_token / model.kv_values_per_token),
    );
  return benchmarks.reduce((best, other) => distance(other) < distance(best) ? other : best);
}
