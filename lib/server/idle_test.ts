import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { restWhenIdle } from "./idle.ts";

Deno.test("a process rests after a pause and again after a long one, but not while it is busy", async () => {
  const rests: boolean[] = [];
  const worked = restWhenIdle((isLong) => rests.push(isLong), { pause: 1, long: 2 });
  worked(false);
  worked(true);
  await sleep(10);
  assert.equal(rests.length, 0);
  worked(false);
  while (rests.length < 2) await sleep(5);
  await sleep(10);
  assert.deepEqual(rests, [false, true]);
});
