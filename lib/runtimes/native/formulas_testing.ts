// What the kernels' tests share: formulas in f64, and seeded choices.
import assert from "node:assert/strict";
import { seededRandom } from "../../base/random.ts";
import type { Norm } from "./operations.ts";

type Values = Float32Array | number[];

export const dot = (a: Values, b: Values) =>
  [...a].reduce((sum, value, i) => sum + value * b[i], 0);

export const rowAt = (values: Float32Array, width: number, row: number) =>
  values.subarray(row * width, (row + 1) * width);

export function dice(seed: number) {
  const random = seededRandom(seed);
  const upTo = (most: number) => 1 + Math.floor(random() * most);
  return { random, upTo, pick: <Item>(items: Item[]) => items[upTo(items.length) - 1] };
}

export function assertNear(actual: Values, expected: number[], share: number, what: string): void {
  assert.equal(actual.length, expected.length);
  const tolerance = share * Math.max(1e-3, ...expected.map(Math.abs));
  const bad = expected.findIndex((value, i) => !(Math.abs(actual[i] - value) <= tolerance));
  assert.equal(bad, -1, `${what}: value ${bad} is ${actual[bad]}, not ${expected[bad]}`);
}

export function normed(input: Values, { weight, bias, epsilon, centers }: Norm): number[] {
  const mean = centers ? [...input].reduce((sum, value) => sum + value) / input.length : 0;
  const centered = [...input].map((value) => value - mean);
  const size = Math.sqrt(dot(centered, centered) / input.length + epsilon);
  return centered.map((value, i) => value / size * weight[i] + (bias?.[i] ?? 0));
}
