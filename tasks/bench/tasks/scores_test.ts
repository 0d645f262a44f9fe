import assert from "node:assert/strict";
import { exactMatches, testScore } from "./scores.ts";

Deno.test("a match is exact, but for quotes, outer spaces and the order of keys", () => {
  const cases = [
    [["pin"], '"pin"', true],
    [["Who is it?"], " Who is it?\n", true],
    [["Who is it?"], "who is it?", false],
    [{ a: "4", b: null }, '{"b": null, "a": "4"}', true],
    [{ a: "4", b: null }, '{"a": "4"}', false],
    [{ a: "4", b: null }, '{"a": 4, "b": null}', false],
  ];
  assert.deepEqual(
    exactMatches(
      cases.map(([expected]) => ({ expected })),
      cases.map(([, output]) => ({ output })),
    ),
    cases.map(([, , right]) => right),
  );
});

Deno.test("confidence is scored by bins, and a threshold keeps all that tie with it", () => {
  const answers = [["a", 1], ["a", 1], ["b", 0.75], ["a", 0.25]]
    .map(([output, confidence]) => ({ output, confidence, right: true }));
  const score = testScore(Array(4).fill({ expected: ["a"] }), answers);
  assert.deepEqual([score.accuracy, score.calibration_error], [0.75, (0.75 + 0.75) / 4]);
  assert.deepEqual(score.by_share_kept[0], { kept: 0.5, threshold: 1, accuracy: 1 });
  assert.deepEqual(score.by_share_kept[6], { kept: 0.75, threshold: 0.75, accuracy: 2 / 3 });
});
