// Learns what share of its roofline a GPU reaches.
import { z } from "zod";
import { FOREST, predictForest, trainForest } from "../math/forest.ts";
import { fitRidge, predictRidge, type Terms } from "../math/ridge.ts";
import { median } from "../math/stats.ts";
import { type BenchmarkCase, type Feature, FEATURES } from "./features.ts";

/** Comparable submissions differ by a few percent; a row 10% off is more likely badly tuned. */
const OUTLIER_FROM = 0.1;
const FOREST_OPTIONS = { trees: 40, maxDepth: 7, leafRows: 4, maxRowsPerTree: 140 };

/** Submissions that agree in everything that a `BenchmarkCase` holds, as one row. */
export interface MeasuredCase extends BenchmarkCase {
  /** Of measured throughput over the roofline, for each submission. */
  logEfficiencies: number[];
}

export interface FitSettings {
  features: Feature[];
  penalty: number;
  /** How much of the forest's correction is applied. */
  forest_weight: number;
}

/**
 * The logarithm of throughput over its roofline. A robust linear trend carries over to hardware
 * unlike any measured, and a forest corrects it where similar hardware has been.
 */
export const EFFICIENCY = z.object({
  /** Features are held to the range that training saw, and centred on its median. */
  ranges: z.partialRecord(
    z.enum(Object.keys(FEATURES) as Feature[]),
    z.tuple([z.number(), z.number(), z.number()]),
  ),
  coefficients: z.record(z.string(), z.number()),
  forest_weight: z.number(),
  forest: FOREST.optional(),
});
export type Efficiency = z.infer<typeof EFFICIENCY>;

export function fitEfficiency(rows: readonly MeasuredCase[], settings: FitSettings): Efficiency {
  const ranges: Efficiency["ranges"] = {};
  for (const feature of settings.features) {
    const values = rows.map(FEATURES[feature]).filter(Number.isFinite);
    if (values.length) ranges[feature] = [Math.min(...values), median(values), Math.max(...values)];
  }
  const examples = rows.map((row) => ({
    terms: termsOf(ranges, row),
    target: median(row.logEfficiencies),
    // Many submitters run the same container, so ten rows are not ten times the evidence.
    weight: Math.sqrt(row.logEfficiencies.length),
  }));
  const penalty = (term: string) => term.startsWith("level") ? 0.01 : settings.penalty;
  const coefficients = fitRidge(examples, penalty, OUTLIER_FROM);
  const forest = settings.forest_weight
    ? trainForest(
      examples.map(({ terms, target }, index) => ({
        features: forestFeatures(rows[index]),
        // A forest averages, so one wild row would spoil its leaf.
        target: Math.max(-0.5, Math.min(0.5, target - predictRidge(coefficients, terms))),
      })),
      FOREST_OPTIONS,
    )
    : undefined;
  return { ranges, coefficients, forest_weight: settings.forest_weight, forest };
}

/** The trend, and the forest's whole correction to it. */
export function efficiencyParts(fit: Efficiency, input: BenchmarkCase): [number, number] {
  return [
    predictRidge(fit.coefficients, termsOf(fit.ranges, input)),
    fit.forest ? predictForest(fit.forest, forestFeatures(input)) : 0,
  ];
}

/** At most 0, so that no prediction passes its roofline. */
export function logEfficiency(fit: Efficiency, input: BenchmarkCase): number {
  const [trend, correction] = efficiencyParts(fit, input);
  return Math.min(0, trend + fit.forest_weight * correction);
}

function termsOf(ranges: Efficiency["ranges"], input: BenchmarkCase): Terms {
  // Each benchmark has its own prompt lengths and deadlines, and so its own level.
  const terms: Terms = {
    level: 1,
    [`level ${input.benchmark}`]: 1,
    [`level ${input.scenario}`]: 1,
    [`${input.benchmark} ${input.scenario}`]: 1,
  };
  for (const feature of Object.keys(ranges) as Feature[]) {
    const [low, typical, high] = ranges[feature]!;
    terms[feature] = Math.max(low, Math.min(high, FEATURES[feature](input))) - typical || 0;
  }
  return terms;
}

function forestFeatures(input: BenchmarkCase): number[] {
  return [
    Math.log(input.model.total_params_b),
    ["Offline", "Server", "Interactive"].indexOf(input.scenario),
    FEATURES.software_age(input),
    FEATURES.bandwidth_per_flop(input),
    FEATURES.bandwidth(input),
    FEATURES.crowding(input),
    FEATURES.amd(input),
  ];
}
