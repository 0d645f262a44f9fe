// Picks among students by their answers to the same rows, so that luck gives no accuracy away.
import { mean } from "../../math/stats.ts";
import { accuracyOf, wilson } from "../../measure/accuracy.ts";
import type { Scored } from "./result.ts";

/** What the default choice may lose against the best. */
const TOLERANCE = 0.01;

export interface Contender {
  /** Students of one model come largest first. */
  model: string;
  /** For each choice row, as far as there was time. */
  right: readonly boolean[];
  requestsPerS: number;
}

export function scoreOf(right: readonly boolean[]): Scored {
  const accuracy = mean(right.map(Number));
  return { rows: right.length, accuracy, accuracy_interval: wilson(accuracy, right.length) };
}

/** The points that `own` loses against `other`, on the rows that both have answered. */
export function pairedLoss(own: readonly boolean[], other: readonly boolean[]) {
  const rows = Math.min(own.length, other.length);
  const { accuracy_loss: loss, accuracy_loss_interval: [low, high] } = own === other
    ? { accuracy_loss: 0, accuracy_loss_interval: [0, 0] }
    : accuracyOf(own.slice(0, rows), other.slice(0, rows));
  return { loss, low, high };
}

/**
 * The fastest that is clearly as accurate as `minAccuracy`. If none is, or there is no such limit:
 * the fastest that is clearly within a point of the best, unless only the top score reaches the limit.
 */
export function choose<T extends Contender>(
  all: readonly T[],
  minAccuracy = Infinity,
): { chosen: T; best: T; rule: "clear" | "near" | "top" } {
  const isNear = (own: T, other: T) => pairedLoss(own.right, other.right).high <= TOLERANCE;
  const fastest = (some: T[]) => some.reduce((a, b) => b.requestsPerS > a.requestsPerS ? b : a);
  const topOf = (some: readonly T[]) =>
    some.reduce((a, b) => pairedLoss(a.right, b.right).loss > 0 ? b : a);
  // A pruned student that scores highest may owe that to luck, so it must hold up against its source.
  const sound = all.filter((each) => isNear(each, all.find(({ model }) => model === each.model)!));
  const best = topOf(sound);
  const clear = all.filter(({ right }) => scoreOf(right).accuracy_interval[0] >= minAccuracy);
  if (clear.length) return { chosen: fastest(clear), best, rule: "clear" };
  const near = fastest(sound.filter((each) => isNear(each, best)));
  const reaches = ({ right }: T) => scoreOf(right).accuracy >= minAccuracy;
  return !reaches(near) && reaches(topOf(all))
    ? { chosen: topOf(all), best, rule: "top" }
    : { chosen: near, best, rule: "near" };
}

/** Whether smaller students than the last of a series are unlikely to be accurate enough. */
export function hasFallen(series: readonly (readonly boolean[])[], minAccuracy?: number): boolean {
  // A pruned student trains on, so the second may well beat the first.
  if (series.length < 2) return false;
  const last = series.at(-1)!;
  if (minAccuracy !== undefined) return scoreOf(last).accuracy_interval[1] < minAccuracy;
  const { loss, low } = pairedLoss(last, series[0]);
  return loss > TOLERANCE && low > 0;
}
