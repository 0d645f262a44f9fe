import assert from "node:assert/strict";
import * as fc from "fast-check";
import { seededRandom } from "../base/random.ts";
import { paddedGram, scaledGram, subGram, wholeGram, withDiagonal } from "./gram.ts";
import { indices, matrix } from "./matrix.ts";
import { asGram } from "./testing.ts";

/** By the definition, from the channels' own values. */
function gramOf(channels) {
  const dot = (a, b) => a.reduce((sum, value, at) => sum + value * b[at], 0);
  const values = channels.flatMap((a) => channels.map((b) => dot(a, b)));
  return matrix(channels.length, channels.length, Float32Array.from(values));
}

Deno.test("scaling, padding and reordering a Gram matrix is doing so to its channels", async () => {
  const orders = fc.shuffledSubarray(indices(0, 12), { minLength: 1 });
  await fc.assert(
    fc.asyncProperty(orders, fc.nat(), async (order, seed) => {
      const random = seededRandom(seed);
      const whole = (count) => indices(0, count).map(() => Math.ceil(9 * random()));
      const [channels, factors] = [indices(0, 9).map(() => whole(5)), whole(9)];
      const view = subGram(paddedGram(scaledGram(asGram(gramOf(channels)), factors), 12), order);
      const expected = gramOf(
        order.map((at) => channels[at]?.map((value) => value * factors[at]) ?? [0, 0, 0, 0, 0]),
      );
      assert.deepEqual(await wholeGram(view), expected);
      assert.deepEqual(view.diagonal, asGram(expected).diagonal);
    }),
    { seed: 1 },
  );
});

Deno.test("a new diagonal follows its channels", async () => {
  const gram = withDiagonal(asGram(gramOf([[1, 2], [3, 4]])), Float32Array.of(50, 60));
  assert.deepEqual([...(await wholeGram(subGram(gram, [1, 0]))).values], [60, 11, 11, 50]);
});
