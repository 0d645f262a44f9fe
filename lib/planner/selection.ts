// Chooses the fit's features and penalty by cross-validation.
import { crossValidate } from "../math/cross_validation.ts";
import { mean } from "../math/stats.ts";
import {
  efficiencyParts,
  fitEfficiency,
  type FitSettings,
  logEfficiency,
  type MeasuredCase,
} from "./efficiency.ts";
import { type Feature, FEATURES } from "./features.ts";

const PENALTIES = [0.1, 1, 3];
const FOREST_WEIGHTS = [0, 0.5, 1];

interface HeldOutRow {
  row: MeasuredCase;
  /** Log efficiency, from a fit that saw nothing of the row's group. */
  predicted: number;
}

/**
 * Chooses the penalty, then drops features one at a time, then weighs the forest, each by the
 * error on GPUs left out of `rows`. Also gives the held-out predictions of the winner.
 */
export function chooseSettings(
  rows: readonly MeasuredCase[],
): { settings: FitSettings; heldOut: HeldOutRow[] } {
  const byGpu = (row: MeasuredCase) => row.gpu.gpu_id;
  const trial = (settings: FitSettings) => ({
    settings,
    heldOut: crossValidate(rows, byGpu, (training) => {
      const fit = fitEfficiency(training, settings);
      return (row) => logEfficiency(fit, row);
    }),
  });
  const features = Object.keys(FEATURES) as Feature[];
  let best = lowestError(
    PENALTIES.map((penalty) => trial({ features, penalty, forest_weight: 0 })),
  );
  // The framework is the user's to choose, so its feature stays.
  for (const dropped of features.filter((feature) => feature !== "other_stack").reverse()) {
    const fewer = best.settings.features.filter((feature) => feature !== dropped);
    best = lowestError([best, trial({ ...best.settings, features: fewer })]);
  }
  const parts = crossValidate(rows, byGpu, (training) => {
    const fit = fitEfficiency(training, { ...best.settings, forest_weight: 1 });
    return (row) => efficiencyParts(fit, row);
  });
  return lowestError(FOREST_WEIGHTS.map((weight) => ({
    settings: { ...best.settings, forest_weight: weight },
    heldOut: parts.map(({ row, predicted: [trend, correction] }) => ({
      row,
      predicted: Math.min(0, trend + weight * correction),
    })),
  })));
}

/** Measured minus predicted, for each submission. */
export function logResiduals(heldOut: readonly HeldOutRow[]): number[] {
  return heldOut.flatMap(({ row, predicted }) => row.logEfficiencies.map((log) => log - predicted));
}

function lowestError<T extends { heldOut: HeldOutRow[] }>(trials: T[]): T {
  const errors = trials.map(({ heldOut }) => mean(logResiduals(heldOut).map(Math.abs)));
  return trials[errors.indexOf(Math.min(...errors))];
}
