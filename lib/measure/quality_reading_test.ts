import assert from "node:assert/strict";
import { stretchesOf } from "./quality_reading.ts";

Deno.test("with a large vocabulary the built-in text is one stretch, unless memory is short", () => {
  const windows = [0, 1, 2, 3].map((token) => Array(1025).fill(token));
  const sizes = (vocabSize, freeGiB) =>
    stretchesOf({ windows, vocabSize }, freeGiB * 2 ** 30).map(({ length }) => length);
  assert.deepEqual(sizes(128256, 12), [4]);
  assert.deepEqual(sizes(262144, 20), [4]);
  assert.deepEqual(sizes(128256, 2), [2, 2]);
  assert.deepEqual(sizes(2 ** 20, 1000), [1, 1, 1, 1]);
});
