// Adapts a policy to this host, by Bayesian regression on how local measurements differ from it.
import { CholeskyDecomposition, Matrix } from "ml-matrix";
import { predictRidge as dot, type Terms } from "../math/ridge.ts";
import { sum } from "../math/stats.ts";
import { type Case, type Cost, fittedShare, partOf, type Target } from "./cost_model.ts";
import { sharesOf } from "./features.ts";
import type { TargetModel } from "./policy.ts";

/** A normal variable lies within this many deviations of its mean nine times in ten. */
export const Z_90 = 1.645;

/** How a measurement on this host differed from the policy, as the log of their ratio. */
export interface Residual {
  effects: Effects;
  logRatio: number;
  /** The deviation that chance alone would give it. */
  noise: number;
  timeMs: number;
}

/** Neighbours on a shared host come and go in about this time, so nearby rows share their noise. */
const NOISE_CORRELATION_MS = 30_000;

/** Ways in which a case may differ from the policy, each scaled by its expected deviation. */
export type Effects = Terms;

/** The deviation of a model's own error, on the hosts that it was trained on. */
export function modelDeviation({ interval }: TargetModel): number {
  return (interval.high - interval.low) / (2 * Z_90);
}

/**
 * Another host may be off as a whole, on one engine, on one kernel, on one kind of work, or in how
 * much its further cores add.
 *
 * @param uncertainty 1 for a usual new host, and less for one that the policy was trained on.
 */
export function effectsOf(
  target: Target,
  each: Case,
  costs: readonly Cost[],
  model: TargetModel,
  uncertainty: number,
): Effects {
  const host = uncertainty * (target === "peak_memory_bytes" ? 0.04 : 0.15);
  const part = partOf(each);
  const whole = host * fittedShare(costs, model.factors);
  const effects: Effects = { host: whole, [part]: whole };
  if (target !== "peak_memory_bytes" && each.settings.threads > 1) effects.parallel = whole;
  const namesOf = ({ kind, detail, names }: Cost) =>
    names.length ? [`kind ${kind}`, `detail ${detail ?? kind}`] : [];
  for (const [name, share] of Object.entries(sharesOf(costs, model.factors, namesOf))) {
    effects[`${part} ${name}`] = host * share;
  }
  return effects;
}

export function priorVariance(effects: Effects): number {
  return dot(effects, effects);
}

export interface Posterior {
  /** The log of how likely the residuals were under their effects, up to a constant. */
  logEvidence: number;
  apply(effects: Effects): { logRatio: number; variance: number };
}

/** Bayesian linear regression on the effects, in its dual form: there are fewer rows than effects. */
export function fitPosterior(residuals: readonly Residual[]): Posterior {
  const noiseCovariance = (a: Residual, b: Residual) =>
    a.noise * b.noise *
    (Number(a === b) + Math.exp(-Math.abs(a.timeMs - b.timeMs) / NOISE_CORRELATION_MS)) / 2;
  const covariance = residuals.map((a) =>
    residuals.map((b) => dot(a.effects, b.effects) + noiseCovariance(a, b))
  );
  const factored = residuals.length ? new CholeskyDecomposition(symmetric(covariance)) : undefined;
  const inverse = factored?.solve(Matrix.eye(residuals.length)).to2DArray() ?? [];
  const solve = (values: number[]) =>
    inverse.map((line) => line.reduce((total, value, at) => total + value * values[at], 0));
  const weights = solve(residuals.map(({ logRatio }) => logRatio));
  return {
    logEvidence: -sum(
      residuals.map(({ logRatio }, row) =>
        logRatio * weights[row] / 2 + Math.log(factored!.lowerTriangularMatrix.get(row, row))
      ),
    ),
    apply(effects) {
      const covariances = residuals.map((each) => dot(each.effects, effects));
      const along = (values: number[]) => sum(values.map((value, row) => value * covariances[row]));
      return {
        logRatio: along(weights),
        variance: priorVariance(effects) - along(solve(covariances)),
      };
    },
  };
}

/** Sums in another order differ in their last digit, and the library wants exact symmetry. */
function symmetric(rows: number[][]): Matrix {
  return new Matrix(rows.map((line, i) => line.map((value, j) => j > i ? rows[j][i] : value)));
}
