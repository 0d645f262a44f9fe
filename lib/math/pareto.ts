/**
 * The items that no other item beats, in their given order. One item beats another if none of its
 * costs is higher and one is lower, so equals both stay.
 *
 * @param costs Lower is better: negate a benefit, and give `Infinity` for what is unknown.
 */
export function paretoFront<T>(items: readonly T[], costs: (item: T) => readonly number[]): T[] {
  const points = items.map((item) => costs(item));
  if (points.some((point) => point.some(Number.isNaN))) {
    throw new RangeError("Cannot rank a cost that is NaN");
  }
  // In lexicographic order only an earlier point can beat a later one, and then so does a kept one.
  const order = [...points.keys()].sort((a, b) => compare(points[a], points[b]));
  const kept: number[] = [];
  for (const index of order) {
    if (!kept.some((other) => beats(points[other], points[index]))) kept.push(index);
  }
  return kept.sort((a, b) => a - b).map((index) => items[index]);
}

function beats(a: readonly number[], b: readonly number[]): boolean {
  return a.every((cost, axis) => cost <= b[axis]) && a.some((cost, axis) => cost < b[axis]);
}

function compare(a: readonly number[], b: readonly number[]): number {
  const axis = a.findIndex((cost, axis) => cost !== b[axis]);
  return axis < 0 ? 0 : a[axis] < b[axis] ? -1 : 1;
}
