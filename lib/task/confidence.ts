// Platt scaling: from the probability that a model gives its own answer to that of its being right.
import type { Task } from "./task.ts";

export type Calibration = NonNullable<Task["calibration"]>;

const UNCHANGED: Calibration = { slope: 1, intercept: 0 };
/** Beyond these log odds, f32 scores tell answers apart no more. */
const MAX_LOG_ODDS = 16;
/** Keeps a fit on a few rows near the model's own figure. */
const PRIOR_WEIGHT = 1;
const STEPS = 100;

function sigmoid(x: number): number {
  return 1 / (1 + Math.exp(-x));
}

function logOdds(logProbability: number): number {
  const odds = logProbability - Math.log(-Math.expm1(Math.min(0, logProbability)));
  return Math.max(-MAX_LOG_ODDS, Math.min(MAX_LOG_ODDS, odds));
}

/** `logProbability` is that of the whole answer. */
export function confidenceOf(logProbability: number, calibration = UNCHANGED): number {
  if (logProbability === -Infinity) return 0;
  return sigmoid(calibration.slope * logOdds(logProbability) + calibration.intercept);
}

/** The answers must be to rows that the model was not trained on. */
export function fitCalibration(
  answers: readonly { logProbability: number; right: boolean }[],
): Calibration {
  const rights = answers.filter(({ right }) => right).length;
  // Platt's targets: twenty right answers of twenty do not show that none is ever wrong.
  const [high, low] = [(rights + 1) / (rights + 2), 1 / (answers.length - rights + 2)];
  const points = answers.map(({ logProbability, right }) => ({
    x: logOdds(logProbability),
    y: right ? high : low,
  }));
  let { slope, intercept } = UNCHANGED;
  for (let step = 0; step < STEPS; step++) {
    let [bySlope, byIntercept] = [PRIOR_WEIGHT * (slope - 1), PRIOR_WEIGHT * intercept];
    let [xx, x1, ones] = [PRIOR_WEIGHT, 0, PRIOR_WEIGHT];
    for (const { x, y } of points) {
      const z = slope * x + intercept, error = sigmoid(z) - y;
      // Jaakkola and Jordan's bound on the curvature: unlike Newton's, its step cannot overshoot.
      const curvature = Math.abs(z) < 1e-6 ? 1 / 4 : Math.tanh(z / 2) / (2 * z);
      bySlope += error * x;
      byIntercept += error;
      xx += curvature * x * x;
      x1 += curvature * x;
      ones += curvature;
    }
    const determinant = xx * ones - x1 * x1;
    slope -= (ones * bySlope - x1 * byIntercept) / determinant;
    intercept -= (xx * byIntercept - x1 * bySlope) / determinant;
  }
  if (slope > 0) return { slope, intercept };
  // The model's own figure says nothing, so every answer gets the share that were right.
  return { slope: 0, intercept: Math.log((rights + 1) / (answers.length - rights + 1)) };
}
