import assert from "node:assert/strict";
import { Deadline } from "./deadline.ts";

Deno.test("a deadline learns that steps are slower than estimated, but not from a cached one", async () => {
  let nowS = 1000;
  const deadline = new Deadline(100, () => nowS);
  await deadline.spend(10, () => Promise.resolve());
  assert.deepEqual([100, 101].map((seconds) => deadline.allows(seconds)), [true, false]);
  await deadline.spend(10, () => Promise.resolve(nowS += 40));
  assert.deepEqual([30, 31].map((seconds) => deadline.allows(seconds)), [true, false]);
  assert.ok(new Deadline().allows(1e9));
});
