/** What to add to a prediction to get the ends of its interval. It always holds the prediction. */
export interface Interval {
  coverage: number;
  low: number;
  high: number;
}

/**
 * A conformal interval that holds about `coverage` of new cases, with equal tails. With too few
 * residuals for that coverage, it spans them all.
 *
 * @param residuals Actual minus predicted, each from a model that never saw that row's group.
 */
export function calibrateInterval(residuals: readonly number[], coverage = 0.9): Interval {
  if (!residuals.length || !residuals.every(Number.isFinite)) {
    throw new RangeError("An interval needs at least one residual, and all must be finite");
  }
  const sorted = Float64Array.from(residuals).sort();
  // The new case is one more draw, hence n + 1.
  const outside = Math.max(0, Math.floor((sorted.length + 1) * (1 - coverage) / 2 + 1e-9) - 1);
  return {
    coverage,
    low: Math.min(0, sorted[outside]),
    high: Math.max(0, sorted[sorted.length - 1 - outside]),
  };
}

/**
 * The ends for a quantity whose residuals were logarithms of ratios.
 *
 * @param widening Above 1 for a case that is less like the training data than the residuals were.
 */
export function ratioBounds(value: number, interval: Interval, widening = 1): [number, number] {
  return [value * Math.exp(interval.low * widening), value * Math.exp(interval.high * widening)];
}
