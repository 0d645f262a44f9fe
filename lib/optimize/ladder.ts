import { hasLoudHead } from "../compress/quantize/mix.ts";
import { RUNTIMES } from "../runtimes/registry.ts";
import { layoutBytes } from "../variant/recipe.ts";
import type { Recipe } from "../variant/variant.ts";
import { sum } from "../math/stats.ts";
import { elementCount, headName, parameterCount, tensorSpecs } from "../model/transformer.ts";
import type { Layout, WeightType } from "../model/weights.ts";

/** A variant that could be built. */
export interface Rung {
  model: string;
  recipe: Recipe;
  /** Absent for a GGUF file of an unknown architecture. */
  layout?: Layout;
  bytes: number;
  /** The KL from its own model that it is expected to have, before anything is measured. */
  priorKl: number;
}

/** What calibration has told of a recipe. */
export interface Estimates {
  /** The KL of each site at 4 bits. */
  siteCosts?: Record<string, number>;
  pruningCost?: number;
  /** Whether rounding will be compensated. */
  calibrated: boolean;
}

// These only order the search, which corrects them by each measurement. Calibration's own estimates
// are of second order and from its own text, so they run low.
const ROUNDING_PRIOR = 1.5;
const PRUNING_PRIOR = 7;
const UNCOMPENSATED_FACTOR = 2;
const TYPICAL_FOUR_BIT_KL = 0.06;
const LOUD_HEAD_KL = { grid: 0.007, other: 0.06 };
/** The kernels round activations to 8 bits whatever the weights have. */
const LEAST_FACTOR = 0.02;
const TWO_STAGE_FACTOR = 0.15;

export const SEARCHED_MIXES = [90, 80, 70, 60, 50, 40, 30, 20, 15, 10, 5].map((share) =>
  `mix${share}`
);
export const SEARCHED_PRUNES = [0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6];

export function rungOf(model: string, recipe: Recipe, layout: Layout, estimates: Estimates): Rung {
  const { shape, types } = layout;
  const specs = tensorSpecs(shape).filter((spec) => spec.input);
  const sites = [...Map.groupBy(specs, (spec) => spec.input!)];
  const rounding = sum(sites.map(([site, members]) => {
    const typical = TYPICAL_FOUR_BIT_KL * sum(members.map(elementCount)) / parameterCount(shape);
    const factors = members.map(({ name }) => errorFactor(types[name], estimates.calibrated));
    return (estimates.siteCosts?.[site] ?? typical) * sum(factors) / factors.length;
  }));
  const head = types[headName(shape)];
  const loud = !RUNTIMES[recipe.runtime].rescalesTiedTable && hasLoudHead(shape) &&
    head.bitsPerWeight < 16;
  const priorKl = ROUNDING_PRIOR * rounding +
    (loud ? LOUD_HEAD_KL[head.grid ? "grid" : "other"] : 0) +
    (estimates.pruningCost === undefined
      ? typicalPruningKl(recipe.prune)
      : PRUNING_PRIOR * estimates.pruningCost);
  return { model, recipe, layout, bytes: layoutBytes(layout), priorKl };
}

function typicalPruningKl(share: number): number {
  return 0.3 * share + 2 * share ** 2;
}

/** The prior for a file of which only the size is known. */
export function klFromBits(bitsPerWeight: number): number {
  return ROUNDING_PRIOR * TYPICAL_FOUR_BIT_KL * errorFactor({ name: "", bitsPerWeight }, false);
}

/** A type's rounding error, as a multiple of that of compensated 4-bit blocks of 32. */
function errorFactor({ bitsPerWeight, grid, twoStage }: WeightType, calibrated: boolean): number {
  if (bitsPerWeight >= 16) return 0;
  if (twoStage) return TWO_STAGE_FACTOR;
  const bits = grid?.bits ?? bitsPerWeight - 0.5;
  const coarseness = ((grid?.blockSize ?? 32) / 32) ** 0.25;
  return Math.max(
    LEAST_FACTOR,
    4 ** (4 - bits) * coarseness * (grid && calibrated ? 1 : UNCOMPENSATED_FACTOR),
  );
}

/**
 * The rungs of one runtime that are worth a thought, from large to small. Each is both smaller and
 * faster than the last and loses more, so a tighter budget can only move a choice further down.
 */
export function ladder(rungs: readonly Rung[], latencyMs: (rung: Rung) => number): Rung[] {
  const chain: Rung[] = [];
  let lastMs = Infinity;
  for (const rung of rungs.toSorted((a, b) => a.priorKl - b.priorKl || a.bytes - b.bytes)) {
    if (rung.bytes >= (chain.at(-1)?.bytes ?? Infinity)) continue;
    const ms = latencyMs(rung);
    if (ms >= lastMs) continue;
    chain.push(rung);
    lastMs = ms;
  }
  return chain;
}

/** A KL too small to measure well says little about how far off the priors are. */
const KL_NOISE = 0.01;

/** How far off a prior may be, as a log ratio, before anything like it is measured. */
const PRIOR_DOUBT = 1;

/**
 * A rung's rise in log perplexity, corrected by the measured rungs that are most like it.
 * `optimism` gives it so many times the benefit of the doubt that remains.
 */
export function correctedKl(
  rung: Rung,
  measured: readonly { rung: Rung; rise: number }[],
  optimism: number,
): number {
  let [weights, logRatios] = [0.1, 0];
  for (const { rung: other, rise } of measured) {
    if (other.priorKl < KL_NOISE / 10 || !Number.isFinite(rise)) continue;
    const distance = Math.abs(Math.log((rung.priorKl + KL_NOISE) / (other.priorKl + KL_NOISE))) +
      (other.recipe.runtime === rung.recipe.runtime ? 0.1 : 1) +
      (!other.recipe.prune === !rung.recipe.prune ? 0 : 0.5);
    weights += distance ** -2;
    logRatios += distance ** -2 *
      Math.log((Math.max(0, rise) + KL_NOISE) / (other.priorKl + KL_NOISE));
  }
  return rung.priorKl *
    Math.exp(logRatios / weights - optimism * PRIOR_DOUBT / Math.sqrt(1 + weights));
}
