import { seededRandom } from "../base/random.ts";
import { crossValidate, type HeldOut } from "../math/cross_validation.ts";
import { predictForest, trainForest } from "../math/forest.ts";
import { calibrateInterval, calibrateShare } from "../math/intervals.ts";
import { fitRidge, predictRidge, type Terms } from "../math/ridge.ts";
import { median, quantile, shuffled, sum } from "../math/stats.ts";
import { rounded } from "../measure/footprint.ts";
import { isDisturbed, type Row, typicalSpeeds } from "../measure/rows.ts";
import {
  type Case,
  type Cost,
  costsOf,
  estimate,
  fittedShare,
  isDetail,
  partOf,
  POLICY_PARTS,
  type Target,
  TARGETS,
} from "./cost_model.ts";
import {
  caseKey,
  extentsOf,
  forestFeatures,
  kernelsOf,
  type Observation,
  observations,
  shapeName,
  sharesOf,
} from "./features.ts";
import {
  type Policy,
  type RuntimePolicy,
  type TargetModel,
  UNTRAINED,
  withHash,
} from "./policy.ts";

/** For each runtime. More distinct cases than this are sampled, which bounds the training time. */
const MAX_CASES = 800;
const FOLDS = 5;
/** With fewer shapes nothing can be held out, and the interval stays as wide as physics alone. */
const MIN_SHAPES = 3;
/** The squared ratio of a row's noise to how far a factor is expected to stray from physics. */
const PENALTY: Record<Target, number> = {
  decode_ms_per_token: 0.015,
  first_token_ms: 0.015,
  peak_memory_bytes: 0.002,
};
const DETAIL_PENALTY = 8;
const OUTLIER_LOG_RATIO = 0.1;
/** A time is mostly noise once the costs are fitted. Memory repeats, and bears a finer forest. */
const TIME_FOREST = { maxDepth: 5, leafRows: 8, maxRowsPerTree: 100, featureShare: 0.6 };
const MEMORY_FOREST = { maxDepth: 8, leafRows: 5, maxRowsPerTree: 200, featureShare: 0.6 };

interface CostExample {
  each: Case;
  costs: Cost[];
  value: number;
}

/** The same rows always give the same policy, and so the same hash. */
export function trainPolicy(rows: readonly Row[]): Policy {
  const usable = observations(rows).filter(({ measured }) => !isDisturbed(measured));
  const hosts = [...Map.groupBy(usable, ({ host }) => host.key).values()].map(typicalHost);
  const runtimes = POLICY_PARTS.map((
    name,
  ) => [name, trainRuntime(usable.filter((row) => partOf(row) === name), hosts)]);
  return withHash({ hosts, runtimes: Object.fromEntries(runtimes) });
}

function typicalHost(rows: Observation[]): Policy["hosts"][number] {
  return {
    ...rows[0].host,
    ...typicalSpeeds(rows.map(({ host }) => host)),
    rows: rows.length,
    last_time: rows.map(({ time }) => time).sort().at(-1)!,
  };
}

function trainRuntime(rows: Observation[], hosts: Policy["hosts"]): RuntimePolicy {
  const repeats = [...Map.groupBy(rows, (row) => row.host.key + caseKey(row)).values()];
  const cases = shuffled(repeats, seededRandom(1)).slice(0, MAX_CASES);
  const shapes = new Set(cases.map(([row]) => shapeName(row.footprint))).size;
  const ranges: RuntimePolicy["ranges"] = {};
  for (const [name, size] of cases.flatMap(([row]) => Object.entries(extentsOf(row)))) {
    const [low, high] = ranges[name] ?? [size, size];
    ranges[name] = [Math.min(low, size), Math.max(high, size)];
  }
  const models = TARGETS.map((target) => {
    const examples = cases.map((same): CostExample => ({
      each: same[0],
      costs: costsOf(target, same[0], hosts.find(({ key }) => key === same[0].host.key)!),
      value: median(same.map(({ measured }) => measured[target])),
    }));
    return [target, trainModel(target, examples, shapes)];
  });
  const kernels = [...new Set(cases.flatMap(([row]) => kernelsOf(row)))].sort();
  const cpus = [...new Set(rows.map(({ host }) => host.cpu))].sort();
  return { rows: rows.length, shapes, ranges, kernels, cpus, models: Object.fromEntries(models) };
}

function trainModel(target: Target, examples: CostExample[], shapes: number): TargetModel {
  if (!examples.length) return UNTRAINED;
  const factors = fitFactors(examples, PENALTY[target], {}, 6);
  if (shapes < MIN_SHAPES) return { ...UNTRAINED, factors };

  const heldOut = crossValidate(examples, ({ each }) => shapeName(each.footprint), (training) => {
    // The start only saves steps: the fit goes to the optimum of its own rows.
    const own = fitFactors(training, PENALTY[target], factors, 2);
    const forest = fitForest(target, training, own, 8);
    return (example) => {
      const { features, target, share } = residualOf(example, own);
      return { left: share * target, correction: share * predictForest(forest, features) };
    };
  }, FOLDS);
  const weight = forestWeight(heldOut);
  const residuals = heldOut.map(({ predicted: { left, correction } }) =>
    rounded(left - weight * correction)
  );
  const errors = residuals.map((log) => Math.abs(Math.exp(-log) - 1));
  return {
    factors,
    forest: fitForest(target, examples, factors, 24),
    forest_weight: weight,
    // Running out of memory is worse than running slow, so there each tail is held to its 5%.
    interval: (target === "peak_memory_bytes" ? calibrateInterval : calibrateShare)(residuals, 0.9),
    median_error: rounded(median(errors), 3),
    p90_error: rounded(quantile(errors, 0.9), 3),
  };
}

/**
 * The slope of what was left on what the forest made of it, less one standard error. A shape's rows
 * share their luck, so they count as one draw.
 */
export function forestWeight(
  heldOut: readonly Pick<
    HeldOut<unknown, Record<"left" | "correction", number>>,
    "group" | "predicted"
  >[],
): number {
  const shapes = [...Map.groupBy(heldOut, ({ group }) => group).values()].map((rows) => ({
    product: sum(rows.map(({ predicted }) => predicted.left * predicted.correction)),
    square: sum(rows.map(({ predicted }) => predicted.correction ** 2)),
  }));
  const squares = sum(shapes.map(({ square }) => square));
  const slope = sum(shapes.map(({ product }) => product)) / squares;
  const error = Math.hypot(...shapes.map(({ product, square }) => product - slope * square)) /
    squares;
  return rounded(Math.max(0, Math.min(1, slope - error || 0)), 2);
}

/** Gauss-Newton on the log of the estimate, whose slope in a factor is the share that it scales. */
function fitFactors(examples: CostExample[], penalty: number, start: Terms, steps: number): Terms {
  let factors = start;
  for (let step = 0; step < steps; step++) {
    const linearized = examples.map(({ costs, value }) => {
      const terms = sharesOf(costs, factors, ({ names }) => names);
      const target = Math.log(value / estimate(costs, factors)) + predictRidge(factors, terms);
      return { terms, target, weight: 1 };
    });
    const next = fitRidge(
      linearized,
      (name) => isDetail(name) ? DETAIL_PENALTY * penalty : penalty,
      OUTLIER_LOG_RATIO,
    );
    // The line holds only nearby, so no factor moves by more than e at a time.
    factors = Object.fromEntries(
      Object.entries(next).map(([name, log]) => {
        const before = factors[name] ?? 0;
        return [name, Number((before + Math.max(-1, Math.min(1, log - before))).toFixed(4)) || 0];
      }),
    );
  }
  return factors;
}

function residualOf({ each, costs, value }: CostExample, factors: Terms) {
  const share = fittedShare(costs, factors);
  return {
    share,
    features: Object.values(forestFeatures(each, costs, factors)).map((size) => rounded(size, 2)),
    target: Math.log(value / estimate(costs, factors)) / share,
  };
}

function fitForest(target: Target, examples: CostExample[], factors: Terms, trees: number) {
  const residuals = examples.map((example) => residualOf(example, factors));
  const options = target === "peak_memory_bytes" ? MEMORY_FOREST : TIME_FOREST;
  return trainForest(residuals, { ...options, trees });
}
