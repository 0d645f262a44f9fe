import assert from "node:assert/strict";
import { defaultText } from "./corpus.ts";

Deno.test("no passage of the evaluation text is in the calibration text", () => {
  const [calibration, evaluation] = ["calibration", "evaluation"].map((use) =>
    defaultText(use).split("\n\n")
  );
  assert.ok(Math.min(calibration.length, evaluation.length) > 500);
  assert.ok(new Set(calibration).isDisjointFrom(new Set(evaluation)));
});
