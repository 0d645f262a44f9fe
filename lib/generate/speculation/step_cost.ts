// Learns how the time of a step grows with its tokens, while the host's speed and the context drift.
// The logarithm of the time is a level, plus a slope for each doubling of the tokens. A Kalman
// filter follows them, and lets the level move much faster than the slopes.

const DOUBLINGS = 8;
/** A slope is 0 while memory binds a step, and 1 once arithmetic does. These are for 1, 2, 4… tokens. */
const PRIOR_SLOPES = [0.25, 0.35, 0.55, 0.8, 0.9];
/** Standard deviations: of the priors, of one timing, and of the drift in one step. */
const SPREAD = { level: 100, slope: 0.25, timing: 0.08, levelDrift: 0.03, slopeDrift: 0.004 };
/** A timing further off than this many deviations counts for less: it may have been a stall. */
const OUTLIER = 2;

interface Filter {
  /** The level, then the slopes. */
  mean: number[];
  covariance: number[][];
}

export class StepCost {
  /** By the number of sequences, since engines batch those in ways of their own. */
  readonly #filters = new Map<number, Filter>();

  observe(sequences: number, tokens: number, ms: number): void {
    const { mean, covariance } = this.#filters.get(sequences) ?? prior(sequences);
    this.#filters.set(sequences, { mean, covariance });
    covariance.forEach((row, i) => row[i] += (i ? SPREAD.slopeDrift : SPREAD.levelDrift) ** 2);
    const terms = termsOf(tokens / sequences);
    const gains = covariance.map((row) => dot(row, terms));
    const error = Math.log(Math.max(ms, 1e-3)) - dot(mean, terms);
    const expected = dot(gains, terms) + SPREAD.timing ** 2;
    const variance = Math.max(expected, Math.abs(error) * Math.sqrt(expected) / OUTLIER);
    gains.forEach((gain, i) => {
      mean[i] += gain * error / variance;
      for (let j = 0; j < gains.length; j++) covariance[i][j] -= gain * gains[j] / variance;
    });
  }

  /** Undefined until a step of so many sequences has been timed. */
  ms(sequences: number, tokens: number): number | undefined {
    const filter = this.#filters.get(sequences);
    return filter && Math.exp(dot(filter.mean, termsOf(tokens / sequences)));
  }

  /**
   * A step's time over that of one token for each sequence, at the low end of what is known. So a
   * length that has not been tried for long is tried again.
   */
  optimisticRatio(sequences: number, tokens: number): number {
    const { mean, covariance } = this.#filters.get(sequences) ?? prior(sequences);
    const terms = termsOf(tokens / sequences);
    let sum = 0;
    for (let i = 1; i < terms.length && terms[i]; i++) {
      sum += terms[i] * Math.max(0.02, mean[i] - Math.sqrt(covariance[i][i]) / 2);
    }
    return Math.exp(sum);
  }
}

function prior(sequences: number): Filter {
  const first = Math.round(Math.log2(sequences));
  const mean = [0, ...Array.from({ length: DOUBLINGS }, (_, i) => PRIOR_SLOPES[first + i] ?? 1)];
  const variance = (i: number) => (i ? SPREAD.slope : SPREAD.level) ** 2;
  return { mean, covariance: mean.map((_, i) => mean.map((_, j) => i === j ? variance(i) : 0)) };
}

/** How much of each doubling a step has gone through. The last has no end. */
function termsOf(tokensPerSequence: number): number[] {
  const terms = [1];
  for (let i = 1, left = Math.log(tokensPerSequence); i <= DOUBLINGS; i++) {
    terms.push(i < DOUBLINGS ? Math.min(Math.LN2, left) : left);
    left -= terms[i];
  }
  return terms;
}

function dot(a: readonly number[], b: readonly number[]): number {
  return a.reduce((sum, value, i) => sum + value * b[i], 0);
}
