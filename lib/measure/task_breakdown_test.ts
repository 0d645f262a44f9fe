import assert from "node:assert/strict";
import { breakDown } from "./task_breakdown.ts";

Deno.test("answers are counted by label, by confusion and by confidence", () => {
  const given = [["a", "a", 0.99], ["a", "b", 0.3], ["a", "b", 0.55], ["b", "b", 0.9], [
    "c",
    "a",
    0.1,
  ]];
  const rows = given.map(([answer], at) => ({ line: at + 2, answer }));
  const answers = given.map(([own, output, confidence]) => ({
    output,
    confidence,
    right: own === output,
  }));
  const labelsOf = ({ answer }) => [answer];
  const { labels, confusions, by_confidence, suggested_threshold } = breakDown(
    rows,
    answers,
    labelsOf,
  );
  assert.deepEqual(labels.map(({ label, accuracy }) => [label, accuracy]), [
    ["c", 0],
    ["a", 1 / 3],
    ["b", 1],
  ]);
  assert.deepEqual(confusions, [
    { expected: "a", answer: "b", rows: 2, lines: [3, 4] },
    { expected: "c", answer: "a", rows: 1, lines: [6] },
  ]);
  const { kept, accuracy } = by_confidence.find(({ threshold }) => threshold === 0.5);
  assert.deepEqual([kept, accuracy], [3 / 5, 2 / 3]);
  // The threshold comes from other rows alone.
  assert.equal(suggested_threshold, null);
  assert.equal(breakDown([], [], labelsOf, answers).suggested_threshold, 0.6);
});
