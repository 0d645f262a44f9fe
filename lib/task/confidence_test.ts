import assert from "node:assert/strict";
import { seededRandom } from "../base/random.ts";
import { confidenceOf, fitCalibration } from "./confidence.ts";

const sigmoid = (x) => 1 / (1 + Math.exp(-x));

Deno.test("calibration finds by how much a model is too sure of itself", () => {
  const random = seededRandom(1);
  const answers = Array.from({ length: 5000 }, () => 12 * random() - 2).map((odds) => ({
    logProbability: Math.log(sigmoid(odds)),
    right: random() < sigmoid(odds / 2 - 1),
  }));
  const { slope, intercept } = fitCalibration(answers);
  assert.ok(
    Math.abs(slope - 0.5) < 0.04 && Math.abs(intercept + 1) < 0.15,
    `${slope} ${intercept}`,
  );
});

Deno.test("a few right answers do not make a model certain, and none leave it as it is", () => {
  const calibration = fitCalibration(Array(20).fill({ logProbability: -1e-6, right: true }));
  assert.ok(Math.abs(confidenceOf(-1e-6, calibration) - 21 / 22) < 0.02);
  assert.ok(Math.abs(confidenceOf(Math.log(0.7), fitCalibration([])) - 0.7) < 1e-9);
  assert.equal(confidenceOf(-Infinity, calibration), 0);
});
