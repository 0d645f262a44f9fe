import assert from "node:assert/strict";
import { scheduleFor } from "./schedule.ts";

Deno.test("few rows are repeated, and of a million only a deadline lets all be read", () => {
  const steps = (epochSteps, course) =>
    scheduleFor({ epochSteps, stepTokens: 500 }, { prune: 0, ...course }).flat().map((s) =>
      s.steps
    );
  assert.deepEqual([steps(10), steps(100), steps(700), steps(60_000)], [[50], [200], [700], [
    2000,
  ]]);
  assert.deepEqual(steps(60_000, { deadlineMs: 1 }), [60_000]);
});

Deno.test("a share is removed in cuts of under a third each", () => {
  for (const prune of [undefined, 0.05, 0.3, 0.5, 0.9]) {
    const kept = scheduleFor({ epochSteps: 400, stepTokens: 500 }, { prune }).flat()
      .map((stage) => 1 - stage.prune);
    assert.ok(kept.every((share, at) => at ? share < kept[at - 1] : share === 1));
    assert.ok(kept.every((share, at) => !at || share / kept[at - 1] > 2 / 3));
    if (prune) assert.equal(kept.at(-1), 1 - prune);
  }
});

Deno.test("a large file gets the smallest students only within a deadline", () => {
  const students = (epochSteps, course) =>
    scheduleFor({ epochSteps, stepTokens: 500 }, course).length;
  assert.deepEqual([students(100, {}), students(400, {})], [4, 2]);
  assert.equal(students(400, { deadlineMs: 1 }), 4);
});
