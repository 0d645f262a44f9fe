/** What to add to a prediction to get the ends of its interval. It always holds the prediction. */
export interface ResidualInterval {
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
export function calibrateInterval(residuals: readonly number[], coverage = 0.9): ResidualInterval {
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
 * As `calibrateInterval`, for logarithms of ratios, with both ends the same share away from the
 * prediction. Of all intervals with that coverage, its farther end is the nearest.
 */
export function calibrateShare(logRatios: readonly number[], coverage = 0.9): ResidualInterval {
  const shares = logRatios.map((log) => Math.abs(Math.expm1(log)));
  const { high: share } = calibrateInterval(shares, 2 * coverage - 1);
  // Nothing lies 100% below a prediction, so a share that large tells nothing of the lower end.
  const low = share < 1 ? Math.log1p(-share) : Math.min(0, ...logRatios);
  return { coverage, low, high: Math.log1p(share) };
}

/**
 * The ends for a quantity whose residuals were logarithms of ratios.
 *
 * @param widening Above 1 for a case that is less like the training data than the residuals were.
 */
export function ratioBounds(
  value: number,
  interval: ResidualInterval,
  widening = 1,
): [number, number] {
  return [value * Math.exp(interval.low * widening), value * Math.exp(interval.high * widening)];
}
